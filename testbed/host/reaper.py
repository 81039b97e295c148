"""A script that leads a cluster's process group, and kills the group when its owner is done or dead.

Each line of stdin names, in JSON, a folder to remove afterwards. An empty line or the end of input is the signal.
"""

import contextlib
import itertools
import json
import os
import shutil
import signal
import sys
import time


def main() -> None:
    # The kernel hangs up on an orphaned group that has a stopped member, such as a kubelet paused by a test.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    folders = [json.loads(line) for line in itertools.takewhile(str.strip, sys.stdin)]
    group = os.getpid()
    if os.fork():
        os.wait()
        return
    os.setsid()  # a leader cannot leave its group, so this child does the rest
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    for folder in folders:
        for _ in range(20):  # a process may finish one more write as it dies
            shutil.rmtree(folder, ignore_errors=True)
            if not os.path.lexists(folder):
                break
            time.sleep(0.1)


if __name__ == "__main__":
    main()

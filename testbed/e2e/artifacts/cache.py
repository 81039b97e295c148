"""Keeps the results of slow steps between runs, under a key made from what they were built from."""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from testbed.e2e.host import StepFailed


def folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "numafit" / "e2e"


@contextlib.contextmanager
def workspace() -> Iterator[Path]:
    """An empty folder for one run, which has the cache to itself meanwhile. It is kept only if the run fails."""
    work = folder() / "run"
    folder().mkdir(parents=True, exist_ok=True)
    with (folder() / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StepFailed(f"another end-to-end run is using {folder()}; wait for it to end") from None
        if work.exists():
            shutil.rmtree(work)
        work.mkdir(mode=0o700)
        yield work
        shutil.rmtree(work)


def cached(name: str, inputs: Iterable[Path], build: Callable[[Path], None]) -> Path:
    """A folder that `build` has filled. It is built again, in place of the old one, when an input changes."""
    key = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    entry = folder() / name
    stamp = entry / "key"
    if not stamp.exists() or stamp.read_text() != key:
        if entry.exists():
            shutil.rmtree(entry)
        entry.mkdir(parents=True)
        build(entry)
        # Last, so that an interrupted build is never taken for a finished one.
        stamp.write_text(key)
    return entry

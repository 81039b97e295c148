"""Runs a kubelet where it cannot change the host. A script; standard library only.

Usage: sandbox.py NODE_DIR HOSTNAME API_PORT SERVER_PORT KUBELET [ARG...]
       sandbox.py --probe

The kubelet is PID 1 of new user, pid, mount, net, uts and ipc namespaces. Its root is a
tmpfs in which the only writable host paths lie under NODE_DIR. This process stays in the
host's network namespace and relays the sandbox's 127.0.0.1:API_PORT to the host's, which
is the only way out. A SERVER_PORT other than 0 is relayed the other way, and is the only
way in. It prints the kubelet's host pid, and kills it when stdin closes.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable
from pathlib import Path

NODE_IP = "192.0.2.1"  # a documentation address, on the sandbox's private loopback only

NEWNS, NEWUTS, NEWIPC, NEWUSER, NEWPID, NEWNET = 0x20000, 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
MS_BIND, MS_REC, MS_PRIVATE, MNT_DETACH = 0x1000, 0x4000, 0x40000, 2
SYS_MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE, ATTR_RDONLY = 442, -100, 0x8000, 1
SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP, PR_SET_PDEATHSIG = 0x8914, 0x8916, 1, 1

libc = ctypes.CDLL(None, use_errno=True)


def check(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


def mount(source: str | Path, target: str | Path, kind: str = "", flags: int = 0) -> None:
    check(
        libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), None),
        f"mount {target}",
    )


def bind(source: Path, target: Path, writable: bool = False) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            target.mkdir()
        else:
            target.touch()
    mount(source, target, flags=MS_BIND | MS_REC)
    if not writable:
        attr = struct.pack("4Q", ATTR_RDONLY, 0, 0, 0)
        check(
            libc.syscall(SYS_MOUNT_SETATTR, AT_FDCWD, bytes(target), AT_RECURSIVE, attr, ctypes.c_size_t(len(attr))),
            f"read-only {target}",
        )


def enter_root(node: Path, kubelet: Path) -> None:
    root, machine = node / "root", node / "machine"
    mount("none", "/", flags=MS_REC | MS_PRIVATE)
    mount("tmpfs", root, "tmpfs")
    for name in ("usr", "bin", "sbin", "lib", "lib64"):
        host = Path("/", name)
        if host.is_symlink():
            (root / name).symlink_to(host.readlink())
        elif host.exists():
            bind(host, root / name)
    for name in ("proc", "tmp", "var/log"):
        (root / name).mkdir(parents=True)
    (root / "var/run").symlink_to("/run")
    for name in ("null", "zero", "random", "urandom"):
        bind(Path("/dev", name), root / "dev" / name, writable=True)
    (root / "dev/kmsg").touch()
    bind(kubelet, root / "kubelet")
    bind(node / "etc", root / "etc")
    bind(node / "run", root / "run", writable=True)
    bind(node / "kubelet", root / "var/lib/kubelet", writable=True)
    bind(machine / "sys", root / "sys")
    bind(Path("/sys/fs/cgroup"), root / "sys/fs/cgroup")
    mount("proc", root / "proc", "proc")
    bind(root / "proc/sys", root / "proc/sys")  # root's uid may write sysctls even from a user namespace
    for file in (machine / "proc").rglob("*"):
        if file.is_file():
            bind(file, root / file.relative_to(machine))
    os.chdir(root)
    check(libc.pivot_root(b".", b"."), "pivot_root")
    check(libc.umount2(b".", MNT_DETACH), "detach the old root")
    os.chdir("/")


def private_listener(port: int) -> socket.socket:
    with socket.socket(type=socket.SOCK_DGRAM) as s:
        fcntl.ioctl(s, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        fcntl.ioctl(s, SIOCSIFADDR, struct.pack("16sHH4s16x", b"lo:0", socket.AF_INET, 0, socket.inet_aton(NODE_IP)))
    return socket.create_server(("127.0.0.1", port))


def spawn(func: Callable[..., None], *args: object) -> None:
    threading.Thread(target=func, args=args, daemon=True).start()


def pump(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def relay(listener: socket.socket, port: int) -> None:
    while True:
        client, _ = listener.accept()
        server = socket.socket()
        if server.connect_ex(("127.0.0.1", port)):
            client.close()
            server.close()
            continue
        spawn(pump, client, server)
        spawn(pump, server, client)


def relay_inwards(listener: socket.socket, port: int, pidfd: int) -> None:
    # Only this thread moves, and the listener stays in the namespace where it was made.
    check(libc.setns(pidfd, NEWNET), "join the sandbox's network")
    relay(listener, port)


def kill_on_eof(pidfd: int) -> None:
    while os.read(0, 1):
        pass
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(pidfd, signal.SIGKILL)


def supervise(node: Path, hostname: str, port: int, server_port: int, kubelet: Path, args: list[str]) -> int:
    """Runs in the new user namespace but in the host's other namespaces."""
    ours, theirs = socket.socketpair()
    report, reporter = os.pipe()
    # A process that unshared its pid namespace cannot start threads, so a go-between does that.
    if (between := os.fork()) == 0:
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        check(libc.unshare(NEWPID | NEWNS | NEWNET | NEWUTS | NEWIPC), "unshare")
        if (pid := os.fork()) == 0:
            libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            socket.sethostname(hostname)
            listener = private_listener(port)
            enter_root(node, kubelet)
            socket.send_fds(theirs, [b"."], [listener.fileno()])
            os.dup2(2, 1)
            os.execve("/kubelet", ["kubelet", *args], {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})
        os.write(reporter, str(pid).encode())
        theirs.close()
        os._exit(1 if os.waitpid(pid, 0)[1] else 0)
    theirs.close()
    os.close(reporter)
    _, fds, _, _ = socket.recv_fds(ours, 1, 1)
    if fds:
        pid = int(os.read(report, 32))
        pidfd = os.pidfd_open(pid)
        spawn(kill_on_eof, pidfd)
        if server_port:
            spawn(relay_inwards, socket.create_server(("127.0.0.1", server_port)), server_port, pidfd)
        spawn(relay, socket.socket(fileno=fds[0]), port)
        print(pid, flush=True)
    return 1 if os.waitpid(between, 0)[1] else 0


def enter_user_namespace() -> None:
    uid, gid = os.getuid(), os.getgid()
    check(libc.unshare(NEWUSER), "unshare a user namespace")
    for name, text in (("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1")):
        Path("/proc/self", name).write_text(text)


def probe() -> int:
    """Try each step that a kernel, a security module or a container may forbid."""
    check(libc.unshare(NEWPID | NEWNS | NEWNET | NEWUTS | NEWIPC), "unshare")
    if pid := os.fork():
        return 1 if os.waitpid(pid, 0)[1] else 0
    mount("none", "/", flags=MS_REC | MS_PRIVATE)
    mount("proc", "/proc", "proc")
    bind(Path("/proc/sys"), Path("/proc/sys"))
    private_listener(0).close()
    return 0


def main() -> int:
    enter_user_namespace()
    if sys.argv[1:] == ["--probe"]:
        return probe()
    node, hostname, port, server_port, kubelet, *args = sys.argv[1:]
    return supervise(Path(node).resolve(), hostname, int(port), int(server_port), Path(kubelet), args)


if __name__ == "__main__":
    sys.exit(main())

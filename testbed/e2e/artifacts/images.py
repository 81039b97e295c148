"""Builds the images with buildah and no registry, as archives for the guest's containerd."""

import ast
import shlex
import shutil
import ssl
import sys
from pathlib import Path

from testbed.e2e.artifacts import cache, debian
from testbed.e2e.host import run

PAUSE = "localhost/pause:e2e"  # also named in rootfs/etc/containerd/config.toml
_BASE = "localhost/debian:e2e"
_PIP_SETTINGS = ("index-url", "proxy", "trusted-host", "default-timeout")


def export_numafit(name: str, archive: Path, scratch: Path) -> None:
    """Run `make image` on the working tree. Layers whose inputs have not changed are reused."""
    buildah = _buildah(cache.cached("images", [Path(debian.__file__)], _import_base))
    flags = ["--layers", "--isolation=chroot", "--pull-never", *_pip_mounts(scratch)]
    run("make", "image", f"BUILDER={shlex.join(buildah)}", f"BUILD_FLAGS={shlex.join(flags)}", f"BASE={_BASE}")
    _export(buildah, name, archive)


def export_pause(catatonit: Path, archive: Path, scratch: Path) -> None:
    buildah = _buildah(scratch)
    draft = run(*buildah, "from", "scratch").strip()
    run(*buildah, "copy", draft, catatonit, "/catatonit")
    run(*buildah, "config", "--entrypoint", '["/catatonit", "-P"]', draft)
    run(*buildah, "commit", "--rm", draft, PAUSE)
    _export(buildah, PAUSE, archive)


def _buildah(store: Path) -> list[str]:
    # The overlay driver leaves a mount on its store, which ends with this namespace.
    options = [f"--root={store / 'storage'}", f"--runroot={store / 'state'}", "--storage-driver=overlay"]
    return ["unshare", "--mount", "buildah", *options]


def _import_base(store: Path) -> None:
    """Stand in for the Dockerfile's default base, which is the same minimal Debian."""
    buildah, archive = _buildah(store), store / "base.tar"
    debian.bootstrap(archive)
    draft = run(*buildah, "from", "scratch").strip()
    run(*buildah, "add", draft, archive, "/")
    run(*buildah, "config", "--env", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", draft)
    run(*buildah, "commit", "--rm", draft, _BASE)
    archive.unlink()


def _pip_mounts(scratch: Path) -> list[str]:
    """Let pip in the build reach the index that it reaches here. Mounted files stay out of the image."""
    listed = (line.partition("=") for line in run(sys.executable, "-m", "pip", "config", "list").splitlines())
    # In reverse, since the environment is listed first and outranks the files.
    here = {key.rpartition(".")[2]: ast.literal_eval(value) for key, _, value in reversed(list(listed))}
    settings = {key: here[key] for key in _PIP_SETTINGS if key in here}
    folder = scratch / "pip"
    folder.mkdir()
    if authorities := here.get("cert") or ssl.get_default_verify_paths().cafile:
        shutil.copy(authorities, folder / "authorities.crt")
        settings["cert"] = "/etc/xdg/pip/authorities.crt"
    (folder / "pip.conf").write_text("[global]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items()))
    return [f"--volume={folder}:/etc/xdg/pip:ro"]


def _export(buildah: list[str], name: str, archive: Path) -> None:
    # Unlike oci-archive, this format is not compressed, and an emulated CPU is slow to decompress.
    run(*buildah, "push", name, f"docker-archive:{archive}:{name}")

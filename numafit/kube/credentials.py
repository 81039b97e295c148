"""Where the API server is and how to prove who we are, from a kubeconfig or from the pod's service account."""

import os
import ssl
import time
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

from yarl import URL

from numafit.errors import SetupError
from numafit.kube.proxies import SOCKS_SCHEMES, choose_proxy

RENEW_EARLY_SECONDS = 60  # so that no request is under way when an exec plugin's credentials run out
EXPIRED_SECONDS = 30  # between runs of an exec plugin whose credentials are past their time by our clock

Stamp = tuple[int, int, int] | None


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None = field(repr=False)  # it may hold a password
    ca_file: str | None
    _configuration: Any = field(repr=False)
    context: str | None = None  # of the kubeconfig
    impersonation: tuple[tuple[str, str], ...] = ()  # headers for every request to the API server
    renew_at: float = inf  # in seconds since the epoch
    stamps: dict[str, Stamp] = field(default_factory=dict)  # of the files that were read, by name
    _document: Any = field(default=None, repr=False)  # the kubeconfig, as it was read

    def authorization(self) -> str | None:
        """The header's value. This may read a rotated token or ask an identity provider, so it can block."""
        value: str | None = self._configuration.get_api_key_with_prefix("BearerToken", alias="authorization")
        return value and value.strip()

    def reissued(self) -> "Credentials":
        """Runs the exec plugin again. The kubeconfig is not read, as it may have gone or changed since."""
        try:
            return _load(self._document, self.context)
        except Exception as error:  # as in load_credentials
            raise SetupError(f"cannot renew the credentials: {error}") from None

    def is_running_out(self) -> bool:
        return time.time() >= self.renew_at

    def is_outdated(self) -> bool:
        """Whether an exec plugin's credentials are about to run out, or a certificate or token file has changed."""
        return self.is_running_out() or any(_stamp(file) != stamp for file, stamp in self.stamps.items())


def load_credentials(kubeconfig: Path | None, context: str | None = None) -> Credentials:
    """From the named file, else $KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    files = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
    in_cluster = not files and "KUBERNETES_SERVICE_HOST" in os.environ
    if not files and not in_cluster:
        files = str(Path("~/.kube/config").expanduser())
        if not Path(files).exists():
            raise SetupError("found no cluster to talk to: pass --kubeconfig or set KUBECONFIG")
    if files and not any(Path(file).expanduser().is_file() for file in files.split(os.pathsep)):
        raise SetupError(f"the kubeconfig {files} does not exist")

    from numafit.kube.kubeconfig import read_document  # slow to import, and not every command needs it

    try:
        return _load(None if in_cluster else read_document(files), context)
    except Exception as error:  # the loader lets through whatever a malformed file causes
        source = "the pod's service account" if in_cluster else f"the kubeconfig {files}"
        raise SetupError(f"cannot use {source}: {error}") from None


def _load(document: Any, context: str | None) -> Credentials:
    """Without a kubeconfig's document, from the pod's service account."""
    from kubernetes import client, config

    from numafit.kube.kubeconfig import Kubeconfig

    package: Any = config
    settings: Any = client.Configuration()
    kubeconfig = None if document is None else Kubeconfig(document, context)
    if kubeconfig:
        kubeconfig.load_and_set(settings)
    else:
        package.load_incluster_config(settings)
    server = settings.host.rstrip("/")
    proxy = choose_proxy(server, kubeconfig.proxy_url if kubeconfig else None)
    if proxy and proxy.scheme in SOCKS_SCHEMES and settings.tls_server_name not in (None, "", URL(server).host):
        raise ValueError("tls-server-name cannot be used with a socks5 proxy: put that name in the field server")
    read = (settings.ssl_ca_cert, settings.cert_file, settings.key_file, kubeconfig and kubeconfig.token_file)
    stamps = {file: _stamp(file) for file in read if file}  # before they are read, so that no change is missed
    tls = _tls(settings)
    if kubeconfig:
        kubeconfig.load_issued_certificate(tls)
    expiry = kubeconfig.issued_until if kubeconfig else inf
    return Credentials(
        server,
        tls,
        settings.tls_server_name or None,
        str(proxy) if proxy else None,
        settings.ssl_ca_cert,
        settings,
        context=kubeconfig.context_name if kubeconfig else None,
        impersonation=tuple(kubeconfig.impersonation()) if kubeconfig else (),
        renew_at=_renewal_time(expiry),
        stamps=stamps,
        _document=document,
    )


def _renewal_time(expiry: float) -> float:
    now = time.time()
    return max(expiry - RENEW_EARLY_SECONDS, (now + expiry) / 2) if expiry > now else now + EXPIRED_SECONDS


def _tls(settings: Any) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13 would refuse the CAs that older installers made
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file)
    if not settings.verify_ssl:  # only by insecure-skip-tls-verify in the kubeconfig
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def _stamp(file: str) -> Stamp:
    try:
        status = os.stat(file)  # noqa: PTH116  (this runs for every request, and making a Path would double its cost)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size

"""Where the API server is and how to prove who we are, as the kubernetes package works them out."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numafit.errors import SetupError


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None
    ca_file: str | None
    _configuration: Any = field(repr=False)

    def authorization(self) -> str | None:
        """The header's value. This may read a rotated token or run an exec plugin, so it can block."""
        value: str | None = self._configuration.get_api_key_with_prefix("BearerToken", alias="authorization")
        return value and value.strip()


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

    from kubernetes import client, config  # slow to import, and not every command needs it

    loader: Any = config
    configuration = client.Configuration()
    try:
        if in_cluster:
            loader.load_incluster_config(configuration)
        else:
            loader.load_kube_config(files, context, configuration, persist_config=False)
        tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13 would refuse the CAs that older installers made
        if configuration.cert_file:
            tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    except Exception as error:  # the loader lets through whatever a malformed file causes
        source = "the pod's service account" if in_cluster else f"the kubeconfig {files}"
        raise SetupError(f"cannot use {source}: {error}") from None
    if not configuration.verify_ssl:  # only by insecure-skip-tls-verify in the kubeconfig
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    server, ca_file = configuration.host.rstrip("/"), configuration.ssl_ca_cert
    return Credentials(server, tls, configuration.tls_server_name, configuration.proxy, ca_file, configuration)

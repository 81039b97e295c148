"""The kubernetes package's reader of kubeconfigs, with the parts added in which it falls short of kubectl."""

import os
import re
import ssl
import tempfile
from collections.abc import Iterator
from datetime import datetime
from math import inf
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from kubernetes.config import exec_provider, kube_config

from numafit.kube.objects import Fields

_loader: Any = kube_config
_plugins: Any = exec_provider


class _User(msgspec.Struct, rename="kebab"):
    """The fields of a kubeconfig's user that the package ignores, or does not tell of."""

    as_user: str | None = msgspec.field(default=None, name="as")
    as_uid: str | None = None
    as_groups: list[str] | None = None
    as_user_extra: dict[str, list[str]] | None = None
    token_file: str | None = msgspec.field(default=None, name="tokenFile")
    auth_provider: dict[str, Any] | None = None


class _Issued(Fields, frozen=True):
    """The status of an exec plugin's ExecCredential."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


def read_document(files: str) -> Any:
    """The files of a list such as $KUBECONFIG, merged."""
    if (document := _loader.KubeConfigMerger(files).config) is None:
        raise ValueError("it does not exist")
    return document


class Kubeconfig(_loader.KubeConfigLoader):  # type: ignore[misc]
    def __init__(self, document: Any, context: str | None) -> None:
        super().__init__(document, context, config_base_path=None)
        self._fields = msgspec.convert(self._user.value if self._user else {}, _User)
        self._issued = _Issued()
        if (provider := self._fields.auth_provider) and provider.get("name") not in ("oidc", "gcp"):
            raise ValueError(f"the auth-provider {provider.get('name')!r} is not supported: use an exec plugin")

    @property
    def context_name(self) -> str:
        return str(self.current_context["name"])

    @property
    def proxy_url(self) -> str | None:
        url: str | None = self._cluster.safe_get("proxy-url")
        return url

    @property
    def token_file(self) -> str | None:
        name = self._fields.token_file
        return name and os.fspath(Path(self._get_base_path(self._user.path), name))

    @property
    def issued_until(self) -> float:
        """When the exec plugin's credentials run out, in seconds since the epoch."""
        timestamp = self._issued.expiration_timestamp
        return timestamp.timestamp() if timestamp else inf

    def impersonation(self) -> Iterator[tuple[str, str]]:
        """The headers that ask the API server to treat us as another user."""
        user = self._fields
        headers = [("as", "Impersonate-User", user.as_user), ("as-uid", "Impersonate-Uid", user.as_uid)]
        headers += [("as-groups", "Impersonate-Group", group) for group in user.as_groups or ()]
        for key, values in (user.as_user_extra or {}).items():
            headers += [("as-user-extra", f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        for field, header, value in headers:
            if value:
                if not user.as_user:
                    raise ValueError(f"the user has the field {field} without the field as")
                if re.search(r"[\x00-\x1f\x7f]", value):
                    raise ValueError(f"the user's field {field} holds a control character")
                yield header, value

    def load_issued_certificate(self, tls: ssl.SSLContext) -> None:
        """The ssl module reads a key only from a file. This one is removed at once, and only we can open it."""
        if self._issued.client_certificate_data:
            with tempfile.NamedTemporaryFile("w") as file:
                print(self._issued.client_certificate_data, self._issued.client_key_data, sep="\n", file=file)
                file.flush()
                tls.load_cert_chain(file.name)

    def _load_from_exec_plugin(self) -> bool:
        """The package's own method goes on anonymously if the plugin fails, and drops a certificate beside a token."""
        user = self._user
        has_certificate = user.safe_get("client-certificate") or user.safe_get("client-certificate-data")
        if not user.safe_get("exec") or has_certificate:  # kubectl too prefers the certificate
            return False
        try:
            status = _plugins.ExecProvider(user["exec"], self._get_base_path(user.path), self._cluster).run()
            issued = self._issued = msgspec.convert(status, _Issued)
            if bool(issued.client_certificate_data) != bool(issued.client_key_data):
                raise ValueError("it returned only one of clientCertificateData and clientKeyData")
            if not (issued.token or issued.client_certificate_data):
                raise ValueError("it returned neither a token nor a certificate")
        except (OSError, ValueError, msgspec.ValidationError, _loader.ConfigException) as error:
            raise ValueError(f"the exec plugin {user['exec'].safe_get('command')} failed: {error}") from None
        if issued.token:
            self.token = f"Bearer {issued.token}"
        return True

"""The testbed's control plane, with what a real node and real pods need from it."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from testbed.api import Object
from testbed.cluster import Cluster
from testbed.credentials import write_secret

# Where pods look for the API server. QEMU answers there for the guest, which therefore needs no kube-proxy.
SERVICE_ADDRESS = "10.0.2.1"

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts:numafit"]}],
}


class GuestCluster(Cluster):
    def __init__(self, workdir: Path) -> None:
        arguments = [
            f"--tls-cert-file={workdir / 'apiserver.pem'}",
            f"--tls-private-key-file={workdir / 'apiserver.pem'}",
            f"--client-ca-file={workdir / 'server.crt'}",
            f"--service-cluster-ip-range={SERVICE_ADDRESS}/24",
            "--authorization-mode=Node",  # in addition to RBAC
            "--enable-admission-plugins=NodeRestriction",
            f"--audit-policy-file={workdir / 'audit-policy.json'}",
            f"--audit-log-path={workdir / 'audit.jsonl'}",
        ]
        super().__init__(workdir, controller_manager=True, scheduler=True, apiserver_args=arguments)

    def start_apiserver(self) -> None:
        # Not sooner: the authority that signs this is made when the cluster starts.
        self.issue(self.dir / "apiserver.pem", "CN=kube-apiserver", ["127.0.0.1", SERVICE_ADDRESS])
        (self.dir / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))
        super().start_apiserver()

    def issue(self, path: Path, subject: str, addresses: Iterable[str] = ()) -> None:
        """Write a certificate signed by the cluster's authority, and its key, into one file."""
        authority = x509.load_pem_x509_certificate(self.certificate.read_bytes())
        signer = serialization.load_pem_private_key(self.certificate.with_suffix(".key").read_bytes(), None)
        assert isinstance(signer, ec.EllipticCurvePrivateKey)
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        draft = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(subject))
            .issuer_name(authority.subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        )
        if hosts := [x509.IPAddress(ip_address(address)) for address in addresses]:
            draft = draft.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        pem = serialization.Encoding.PEM
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        write_secret(path, draft.sign(signer, hashes.SHA256()).public_bytes(pem) + private)

    def requests_by(self, account: str) -> list[Object]:
        """The audit events of one of numafit's service accounts, oldest first."""
        *lines, _unfinished = (self.dir / "audit.jsonl").read_text().split("\n")
        events = map(json.loads, lines)
        return [event for event in events if event["user"]["username"] == f"system:serviceaccount:numafit:{account}"]

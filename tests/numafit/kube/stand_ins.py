"""An API server and proxies in miniature, on loopback, for rotations and routes that the testbed does not have."""

import asyncio
import base64
import contextlib
import json
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

DAY = timedelta(days=1)


class Pair:
    """A self-signed certificate for localhost, which is its own authority."""

    def __init__(self, folder, name):
        self.certificate, self.key = folder / f"{name}.crt", folder / f"{name}.key"
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        subject = x509.Name.from_rfc4514_string(f"CN={name}")  # OpenSSL tells authorities apart by their names
        hosts = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost")])
        draft = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - DAY, now + DAY)
        signed = draft.add_extension(hosts, critical=False).sign(key, SHA256())
        self.certificate.write_bytes(signed.public_bytes(Encoding.PEM))
        self.key.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        self.der = ssl.PEM_cert_to_DER_cert(self.certificate.read_text())
        self.data = base64.b64encode(self.certificate.read_bytes()).decode()


class Server:
    """Accepts everyone, and notes the token and certificate of each request. Set `answer` for more than `{}`."""

    def __init__(self, folder):
        self.folder, self.pair = folder, Pair(folder, "server")
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.pair.certificate, self.pair.key)
        self.tokens, self.certificates, self.answer = [], [], None

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self.tls).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def client_pair(self, name):
        pair = Pair(self.folder, name)
        self.tls.verify_mode = ssl.CERT_OPTIONAL
        self.tls.load_verify_locations(pair.certificate)
        return pair

    def rotate(self):
        self.pair = Pair(self.folder, "rotated")
        self.tls.load_cert_chain(self.pair.certificate, self.pair.key)

    def kubeconfig(self, cluster=None, **user):
        own = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.pair.certificate)}
        return write_kubeconfig(self.folder, own | (cluster or {}), user)

    async def _handle(self, request):
        self.tokens.append(request.headers.get("Authorization"))
        self.certificates.append(request.transport.get_extra_info("ssl_object").getpeercert(binary_form=True))
        if self.answer:
            return await self.answer(request)
        response = web.json_response({})
        response.force_close()
        return response


def write_kubeconfig(folder, cluster, user=None):
    config = {
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user or {}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"


class Tunnel:
    """Speaks either HTTP CONNECT or SOCKS5. It notes what it is asked for, and always leads to the one server."""

    def __init__(self, server, scheme):
        self._greet = {"http": self._greet_http, "socks5": self._greet_socks}[scheme]
        self._server, self.hosts, self.logins, self.refuses = server, [], [], False

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._listener.close()

    async def _serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            await self._greet(reader, writer)
            if not self.refuses:
                back, onward = await asyncio.open_connection("127.0.0.1", self._server.port)
                await asyncio.gather(_copy(reader, onward), _copy(back, writer))

    async def _greet_http(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        self.hosts.append(head.split()[1].rpartition(":")[0])
        self.logins.append(base64.b64decode(head.partition("Basic ")[2].partition("\r")[0]).decode())
        writer.write(b"HTTP/1.1 403 Forbidden\r\n\r\n" if self.refuses else b"HTTP/1.1 200 OK\r\n\r\n")

    async def _greet_socks(self, reader, writer):
        async def counted():
            return (await reader.readexactly((await reader.readexactly(1))[0])).decode()

        assert await reader.readexactly(1) == b"\x05"
        await counted()
        writer.write(b"\x05\x02")  # a name and a password, please
        await reader.readexactly(1)
        self.logins.append(f"{await counted()}:{await counted()}")
        writer.write(b"\x01\x00")
        assert await reader.readexactly(4) == b"\x05\x01\x00\x03"  # connect to a host by its name
        self.hosts.append(await counted())
        await reader.readexactly(2)
        writer.write(b"\x05%c\x00\x01" % (2 if self.refuses else 0) + bytes(6))


async def _copy(reader, writer):
    with contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)

"""Certificates that gRPC cannot use, and authorities that the environment names."""

import datetime
import ipaddress
import socketserver
import ssl
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

import rollcast
from support.cases import cases
from support.processes import ENDLESS

KEYS = {
    "RSA": lambda: rsa.generate_private_key(65537, 2048),
    "P-256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "P-384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "P-521": lambda: ec.generate_private_key(ec.SECP521R1()),
    "Ed25519": ed25519.Ed25519PrivateKey.generate,
    "Ed448": ed448.Ed448PrivateKey.generate,
}


def issue(name, kind, authority=None):
    """Writes `name`.pem and `name`.key. Without an authority's key, it is the authority."""
    key, now, day = KEYS[kind](), datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("ca", name))
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    signer = authority or key
    hashed = isinstance(signer, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey)
    certificate = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.BasicConstraints(authority is None, None), critical=True)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(signer, hashes.SHA256() if hashed else None)
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    Path(f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    Path(f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return key


def identity(name):
    return "--tls-cert", f"{name}.pem", "--tls-key", f"{name}.key"


@pytest.mark.parametrize("kind", ["Ed25519", "P-521"])
def test_a_key_that_grpc_cannot_use_is_refused_on_either_side(kind, start):
    issue("own", kind, issue("ca", "P-256"))
    with pytest.raises(rollcast.UsageError, match=f"own.pem has an .*{kind} key"):
        rollcast.train(tls={"cert": "own.pem", "key": "own.key"})
    actor = start("actor", "--learner", "./run", *identity("own"))
    assert f"{kind} key, which gRPC cannot use" in actor.exits(2)


@cases(
    ("authority", "kind", "words"),
    {
        "bad key": ("P-256", "Ed25519", "has an Ed25519 key"),
        "bad authority": ("Ed448", "P-256", "own TLS handshake failed"),
    },
)
def test_an_actor_names_what_is_wrong_with_a_servers_certificate(authority, kind, words, start):
    issue("server", kind, issue("ca", authority))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.pem", "server.key")
    context.set_alpn_protocols(["h2"])

    class Proxy(socketserver.BaseRequestHandler):
        """It ends TLS with OpenSSL, which takes more kinds of key than gRPC does."""

        def handle(self):
            with suppress(OSError), context.wrap_socket(self.request, server_side=True) as secured:
                secured.sendall(b"\0")
                secured.recv(1)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_address[1]}"
        assert words in start("actor", "--learner", address, "--tls-ca", "ca.pem").exits(2)
        server.shutdown()


def test_an_authority_in_ssl_cert_file_is_trusted_with_each_usable_kind_of_key(start):
    authority = issue("ca", "Ed25519")
    issue("learner", "P-384", authority)
    issue("actor", "RSA", authority)
    Path("ca.pem").write_text("\ufeff" + Path("ca.pem").read_text(), "utf-8", newline="\r\n")
    learner = start("learner", *ENDLESS, *identity("learner"), "--tls-ca", "ca.pem")
    variables = {"SSL_CERT_FILE": "ca.pem"}
    start("actor", "--learner", learner.address, *identity("actor"), env=variables)
    learner.train_on(1)

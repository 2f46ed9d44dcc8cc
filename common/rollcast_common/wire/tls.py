"""Loads certificates and keys, and checks them first, since gRPC does not say what is wrong."""

import codecs
import os
import re
import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from rollcast_common.errors import UsageError

# How a certificate's DER form names each kind of key with which gRPC can shake hands.
_ELLIPTIC_CURVE = "06072a8648ce3d0201"
_USABLE_KEYS = {
    "RSA": "06092a864886f70d010101",
    "ECDSA P-256": _ELLIPTIC_CURVE + "06082a8648ce3d030107",
    "ECDSA P-384": _ELLIPTIC_CURVE + "06052b81040022",
}
_OTHER_KEYS = {
    "Ed25519": "06032b6570032100",
    "Ed448": "06032b6571033a00",
    "ECDSA P-521": _ELLIPTIC_CURVE + "06052b81040023",
}
_PEM_CERTIFICATE = re.compile("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


@dataclass(frozen=True)
class Tls:
    """One side's PEM files. An actor reads them for each connection, and a learner once."""

    cert: Path | None = None
    key: Path | None = None
    ca: Path | None = None
    """The authority that must have signed the other side's certificate."""

    def server_credentials(self) -> grpc.ServerCredentials:
        self.context()
        assert self.cert and self.key
        pair = (_read(self.key) or b"", _read(self.cert) or b"")
        return grpc.ssl_server_credentials([pair], _read(self.ca), self.ca is not None)

    def client_credentials(self) -> grpc.ChannelCredentials:
        self.context()
        authorities = _read(self.ca) or _authorities_of_environment()
        return grpc.ssl_channel_credentials(authorities, _read(self.key), _read(self.cert))

    def context(self) -> ssl.SSLContext:
        """Returns a client context with these files. Raises `UsageError` if they are unusable."""
        if bool(self.cert) != bool(self.key):
            raise UsageError("--tls-cert and --tls-key go together.")
        for flag, path in (("cert", self.cert), ("key", self.key), ("ca", self.ca)):
            try:
                _read(path)
            except OSError as error:
                raise UsageError(f"Cannot read --tls-{flag} {path}: {error.strerror}.") from None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self.ca:
                context.load_verify_locations(self.ca)
        except ssl.SSLError:
            raise UsageError(f"--tls-ca {self.ca} holds no certificate in PEM form.") from None
        try:
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")
        except ssl.SSLError:
            raise UsageError(
                f"{self.cert} and {self.key} are not a certificate and its own key, in PEM form "
                "and without a passphrase."
            ) from None
        pem = _PEM_CERTIFICATE.search((_read(self.cert) or b"").decode(errors="replace"))
        if pem and (problem := key_problem(ssl.PEM_cert_to_DER_cert(pem[0]))):
            raise UsageError(f"--tls-cert {self.cert} {problem}")
        return context


def key_problem(certificate: bytes) -> str | None:
    """Returns why gRPC cannot use a DER certificate's key, as the end of a sentence, or None."""
    if any(bytes.fromhex(mark) in certificate for mark in _USABLE_KEYS.values()):
        return None
    kinds = (kind for kind, mark in _OTHER_KEYS.items() if bytes.fromhex(mark) in certificate)
    return (
        f"has an {next(kinds, 'unusual')} key, which gRPC cannot use. Issue it again with one of "
        f"these: {', '.join(_USABLE_KEYS)}."
    )


def _authorities_of_environment() -> bytes | None:
    """Returns the authorities in `SSL_CERT_FILE` and `SSL_CERT_DIR`, which gRPC ignores."""
    file, folders = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    if not (file or folders):
        return None
    defaults = ssl.get_default_verify_paths()
    files = [file or defaults.openssl_cafile, os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")]
    paths = [Path(name) for name in files if name]
    for folder in (folders or defaults.openssl_capath).split(os.pathsep):
        paths += sorted(Path(folder).glob("????????.[0-9]"))  # As `openssl rehash` names them.
    readable = (path for path in paths if os.access(path, os.R_OK) and path.is_file())
    return b"\n".join(_read(path) or b"" for path in readable) or None


def _read(path: Path | None) -> bytes | None:
    return path.read_bytes().removeprefix(codecs.BOM_UTF8) if path else None

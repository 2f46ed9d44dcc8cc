"""One learner's address, and how to reach it: with the token, and over TLS if need be."""

import contextlib
import json
import socket
import ssl
from typing import Any

import grpc

from rollcast_actor.runtime.options import ActorOptions
from rollcast_common.data.limits import MAX_REPORT
from rollcast_common.errors import RollcastError, UsageError, printable
from rollcast_common.wire import channel
from rollcast_common.wire.tls import Tls, key_problem
from rollcast_proto.v1 import rollcast_pb2 as pb

_PROBE_SECONDS = 2
_REPORT_SECONDS = 5
_STATUS_SECONDS = 10


def tls_of(options: ActorOptions) -> Tls | None:
    tls = Tls(options.tls_cert, options.tls_key, options.tls_ca)
    return tls if options.tls or options.tls_name or tls != Tls() else None


def as_report(message: str) -> str:
    """Returns a message within the size limit. It loses its middle, which matters least."""
    if len(message) > MAX_REPORT:
        message = f"{message[: MAX_REPORT // 3]}\n[...]\n{message[-MAX_REPORT // 2 :]}"
    return message.encode(errors="replace").decode()


class Endpoint:
    def __init__(self, address: str, options: ActorOptions) -> None:
        self.address = address
        token = options.token
        self.metadata = (("authorization", channel.authorization(token)),) if token else None
        self._tls = tls_of(options)
        self._name = options.tls_name

    @property
    def plain_loopback_port(self) -> int | None:
        """The port, if it is dialled on loopback and without TLS."""
        host, port = channel.split_address(self.address)
        return port if channel.is_loopback(host) and self._tls is None else None

    def open(self, api: Any) -> Any:
        """Returns a channel of `api`, which is `grpc` or `grpc.aio`."""
        if self._tls is None:
            return api.insecure_channel(self.address, channel.CLIENT_OPTIONS)
        name = [("grpc.ssl_target_name_override", self._name)] if self._name else []
        credentials = self._tls.client_credentials()
        return api.secure_channel(self.address, credentials, [*channel.CLIENT_OPTIONS, *name])

    def report(self, name: str, message: str, restarted: bool) -> None:
        """Tells the learner what became of an actor, if the learner can be reached."""
        request = pb.ReportRequest(name=name, message=as_report(message), restarted=restarted)
        with self.open(grpc) as opened, contextlib.suppress(grpc.RpcError):
            call = opened.unary_unary(f"/{channel.SERVICE}/{channel.REPORT_METHOD}")
            call(request.SerializeToString(), _REPORT_SECONDS, self.metadata)

    def status(self) -> dict[str, Any]:
        try:
            with self.open(grpc) as opened:
                call = opened.unary_unary(f"/{channel.SERVICE}/{channel.STATUS_METHOD}")
                reply = pb.StatusResponse.FromString(call(b"", _STATUS_SECONDS, self.metadata))
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                raise UsageError(
                    f"The server at {self.address} is not a Rollcast learner."
                ) from None
            refused = error.code() is grpc.StatusCode.UNAUTHENTICATED
            if problem := error.details() if refused else self.tls_problem(error.details() or ""):
                raise UsageError(f"Cannot ask the learner at {self.address}. {problem}") from None
            raise RollcastError(f"No learner answers at {self.address}.") from None
        return dict(json.loads(reply.json))

    def tls_problem(self, details: str = "") -> str | None:
        """Returns what is wrong with TLS, which gRPC's `details` report as a missing server."""
        host, port = channel.split_address(self.address)
        context = (self._tls or Tls()).context()
        context.set_alpn_protocols(["h2"])
        if self._tls is None:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif self._tls.ca is None:
            context.load_default_certs()
        try:
            with (
                socket.create_connection((host, port), _PROBE_SECONDS) as plain,
                context.wrap_socket(plain, server_hostname=self._name or host) as secured,
            ):
                return self._after_handshake(secured, details)
        except ssl.SSLCertVerificationError as error:
            return (
                f"Its certificate is not accepted: {error.verify_message.rstrip('.')}. "
                "--tls-ca should be the authority that signed it, and the address or --tls-name "
                "a name in it."
            )
        except ssl.SSLError as error:
            if self._tls and error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
                return "It does not use TLS. Give it --tls-cert, or drop the --tls flags here."
        except OSError:
            pass
        return None

    def _after_handshake(self, secured: ssl.SSLSocket, details: str) -> str | None:
        if self._tls is None:
            return "It uses TLS. Give --tls-ca, or --tls for a public certificate."
        if problem := key_problem(secured.getpeercert(binary_form=True) or b""):
            return f"Its certificate {problem}"
        # A server judges the client's certificate last. Then it either greets or hangs up.
        with contextlib.suppress(ssl.SSLError, ConnectionError):
            if secured.recv(1):
                # gRPC's TLS library accepts fewer kinds of authority than Python's does.
                _, failed, reason = details.partition("handshake failed")
                return (
                    f"gRPC's own TLS handshake failed{printable(reason, 300)}" if failed else None
                )
        if self._tls.cert is None:
            return "It asks for a client certificate. Give --tls-cert and --tls-key."
        return (
            f"It rejects the client certificate {self._tls.cert}, which should be current, and "
            "signed by the learner's --tls-ca."
        )

"""Serves `/metrics` for Prometheus."""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from socketserver import TCPServer, ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from rollcast_common.errors import UsageError
from rollcast_common.wire.channel import join_address
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.metrics import read_metrics

DEFAULT_PORT = 9464
_MAX_SCRAPES = 32


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: Any) -> None:
        pass


class _ThreadingWsgiServer(ThreadingMixIn, WSGIServer):
    """Unlike the library's own server, this one limits how many connections stay open."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        self._free_slots = threading.Semaphore(_MAX_SCRAPES)
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        """Skips the reverse lookup of the host, which can take seconds."""
        TCPServer.server_bind(self)
        self.server_name, self.server_port = "learner", self.socket.getsockname()[1]
        self.setup_environ()

    def verify_request(self, *_: Any) -> bool:
        return self._free_slots.acquire(blocking=False)

    def finish_request(self, *arguments: Any) -> None:
        try:
            with suppress(OSError):
                super().finish_request(*arguments)
        finally:
            self._free_slots.release()


class MetricsServer(Collector):
    """Reads the stats when it is scraped, so it costs nothing in between."""

    def __init__(self, stats: RunStats, host: str, port: int | None) -> None:
        self.ready = False
        """Set it once the stats are restored. Before that, zeros would look like a reset."""
        self._stats = stats
        registry = CollectorRegistry()
        registry.register(self)
        for candidate in (DEFAULT_PORT, 0) if port is None else (port,):
            try:
                self._server = _ThreadingWsgiServer(host, candidate)
                break
            except OSError as error:
                reason = error.strerror
        else:
            raise UsageError(
                f"Cannot serve metrics on {join_address(host, port or 0)}: {reason}. "
                "Choose another --metrics-port, or 0 for any free one."
            )
        self._server.set_app(make_wsgi_app(registry))
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        self.url = f"http://{join_address(host, self._server.server_port)}/metrics"

    def collect(self) -> Iterator[Metric]:
        if not self.ready:
            return
        yield InfoMetricFamily("rollcast_run", "Which run this is.", dict(self._stats.info))
        for metric, value in read_metrics(self._stats):
            name = f"rollcast_{metric.name}"
            family = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
            if metric.kind == "histogram":
                bounds = [*map(str, map(float, value.bounds)), "+Inf"]
                buckets = list(zip(bounds, accumulate(list(value.counts)), strict=True))
                yield HistogramMetricFamily(name, metric.help, buckets, value.total)
            elif metric.label:
                labelled = family(name, metric.help, labels=[metric.label])
                for key, number in value.items():
                    labelled.add_metric([key], number)
                yield labelled
            elif value is not None:
                yield family(name, metric.help, value)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

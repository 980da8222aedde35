"""Prometheus metrics. Every label comes from our own code or the configuration, never from a caller."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from ..governance import Receipt
from ..ledger import QuietusError

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""If this variable is set when a process starts, the process keeps its counts in files that others read."""

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120)


class _Alerts(Collector):
    def __init__(self, count: Callable[[], int]) -> None:
        self._count = count

    def collect(self) -> Iterator[CounterMetricFamily]:
        with suppress(QuietusError):  # The other metrics matter most when the ledger is down.
            yield CounterMetricFamily("quietus_alerts", "Times that erased data came back.", self._count())


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        requests = Histogram(
            "quietus_request_seconds",
            "How long requests took, the store's time included.",
            ["store", "method", "route", "status"],
            buckets=_SECONDS,
            registry=self._registry,
        )
        self._series = functools.cache(requests.labels)
        self._receipts = Counter(
            "quietus_receipts",
            "Receipts that the sidecar filed.",
            ["kind", "verdict"],
            registry=self._registry,
        )
        if SHARED_FOLDER in os.environ:
            self._registry = CollectorRegistry()
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]

    def count_request(self, store: str, method: str, route: str, status: int, seconds: float) -> None:
        self._series(store, method, route, status).observe(seconds)

    def count_receipt(self, receipt: Receipt) -> None:
        self._receipts.labels(receipt.kind, receipt.verdict).inc()

    def read_alerts(self, count: Callable[[], int]) -> None:
        """Report the ledger's count of alerts, which includes the alerts that other processes raised."""
        self._registry.register(_Alerts(count))

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

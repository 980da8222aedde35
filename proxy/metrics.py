"""Prometheus metrics. Every label comes from our own code or the configuration, never from a caller."""

import functools
import os

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from ..governance import Receipt

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""If this variable is set when a process starts, the process keeps its counts in files that others read."""

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120)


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

    def include(self, collector: Collector) -> None:
        """Ask the collector at each scrape."""
        self._registry.register(collector)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

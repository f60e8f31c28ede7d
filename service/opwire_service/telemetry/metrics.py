"""Prometheus metrics. Every label comes from a fixed set, so callers can't multiply the series."""

from collections.abc import Callable, Iterator
from functools import cache

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from opwire_service.serving.pipeline import Pipeline
from opwire_service.telemetry import logs

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Metrics:
    media_type = CONTENT_TYPE_LATEST

    def __init__(self, pipeline: Pipeline) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._pipeline = pipeline
        self._registry = registry = CollectorRegistry()
        requests = Counter(
            "opwire_requests", "Requests answered.", ["route", "op", "status"], registry=registry
        )
        durations = Histogram(
            "opwire_request_duration_seconds",
            "From a request's headers to the end of its reply.",
            ["route"],
            buckets=BUCKETS,
            registry=registry,
        )
        # Looking up a series costs more than counting in it.
        self._requests: Callable[[str, str, int], Counter] = cache(requests.labels)
        self._durations: Callable[[str], Histogram] = cache(durations.labels)
        self._received = Counter("opwire_received_bytes", "Request bodies.", registry=registry)
        self._sent = Counter("opwire_sent_bytes", "Reply bodies.", registry=registry)
        for namespace in "", "opwire":  # the standard names, and those of the first release
            ProcessCollector(namespace=namespace, registry=registry)
        registry.register(self)

    def watch(self, name: str, text: str, read: Callable[[], float]) -> None:
        Gauge(f"opwire_{name}", text, registry=self._registry).set_function(read)

    def count(
        self, route: str, op: str, status: int, seconds: float, received: int, sent: int
    ) -> None:
        self._requests(route, op, status).inc()
        self._durations(route).observe(seconds)
        self._received.inc(received)
        self._sent.inc(sent)

    def collect(self) -> Iterator[Metric]:
        """The figures that are read when they are asked for."""
        admission, engine = self._pipeline.admission, self._pipeline.engine
        queued = len(admission.waiting) + self._pipeline.waiting_for_threads
        for name, text, value in (
            ("requests_in_flight", "Requests in hand.", admission.requests),
            ("requests_queued", "Those that wait for memory or a thread.", queued),
            ("memory_reserved_bytes", "Memory set aside for requests.", admission.held),
            ("memory_limit_bytes", "--max-memory.", admission.memory),
            ("store_tensors", "Stored tensors.", len(engine.store)),
            ("store_bytes", "Memory that stored tensors take.", engine.store.bytes),
            ("store_limit_bytes", "--store-size.", engine.store.size),
        ):
            yield GaugeMetricFamily(f"opwire_{name}", text, value)
        yield CounterMetricFamily(
            "opwire_log_lines_dropped", "Lines that nobody read in time.", logs.dropped_lines()
        )
        devices = GaugeMetricFamily(
            "opwire_device_memory_bytes", "Memory in use on a GPU.", labels=["device"]
        )
        for backend in engine.backends:
            if (in_use := backend.memory_in_use) is not None:
                devices.add_metric([backend.device], in_use)
        yield devices

    def text(self) -> bytes:
        return generate_latest(self._registry)

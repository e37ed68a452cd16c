"""Prometheus metrics. No label takes its value from a request, so label cardinality is bounded."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mmr_dist.serve.admission import ConcurrencyLimiter
from mmr_dist.serve.reloader import ModelReloader
from mmr_dist.serve.worker_pool import WorkerPool

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class ServerMetrics:
    def __init__(self, reloader: ModelReloader, limiter: ConcurrencyLimiter, worker_pool: WorkerPool) -> None:
        self._reloader, self._limiter, self._worker_pool = reloader, limiter, worker_pool
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("mmr_requests", "Completed requests.", ["route", "status"], registry=registry)
        self.latency = Histogram(
            "mmr_request_seconds", "Request latency.", ["route"], buckets=_LATENCY_BUCKETS, registry=registry
        )
        self.objects = Counter(
            "mmr_objects", "Objects found, by whether they got a label.", ["known"], registry=registry
        )
        self.verdicts = Counter("mmr_verdicts", "Verifications.", ["verdict"], registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)

    def count_result(self, result: Mapping[str, Any]) -> None:
        for prediction in result.get("objects", ()):
            self.objects.labels("false" if prediction["label"] is None else "true").inc()
        if "verdict" in result:
            self.verdicts.labels(result["verdict"]).inc()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        bundle = self._reloader.bundle
        info = GaugeMetricFamily("mmr_bundle_info", "The version being served.", labels=["bundle", "kind"])
        info.add_metric([bundle.reference, bundle.kind], 1)
        yield info
        stale = self._reloader.error_message is not None
        yield GaugeMetricFamily("mmr_bundle_stale", "1 while the requested version cannot be loaded.", stale)
        yield GaugeMetricFamily("mmr_requests_in_hand", "Uploading, waiting or running.", self._limiter.in_flight)
        yield GaugeMetricFamily(
            "mmr_idle_processes", "Worker processes that wait for work.", self._worker_pool.idle_count
        )


class MetricsMiddleware:
    """ASGI middleware that counts and times every request."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 500

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_record_status)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.requests.labels(route, status).inc()
            self._metrics.latency.labels(route).observe(time.perf_counter() - started)

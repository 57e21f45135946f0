"""Prometheus metrics. A request costs two additions; the exposition is made when it is asked for."""

import threading
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import accumulate

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from fitserve.errors import Unavailable
from fitserve.service.context import Context

router = APIRouter(tags=["health"])

_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0, float("inf"))
_OVERLAP = timedelta(seconds=2)  # On an older SQLite, DBOS stamps whole seconds.


class Metrics:
    def __init__(self, context: Context) -> None:
        self.in_flight = 0
        self._context, self._lock = context, threading.Lock()
        # For each method, route and status: a count for each bound, and then the seconds in all.
        self._requests: defaultdict[tuple[str, str, int], list[float]] = defaultdict(lambda: [0.0] * (len(_BOUNDS) + 1))
        self._outcomes, self._counted_until = Counter[str](succeeded=0, failed=0, cancelled=0), datetime.now(UTC)
        self._counted: set[str] = set()
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def record(self, labels: tuple[str, str, int], seconds: float) -> None:
        tally = self._requests[labels]
        tally[bisect_left(_BOUNDS, seconds)] += 1
        tally[-1] += seconds

    def collect(self) -> Iterator[Metric]:
        names, cache = ["method", "route", "status"], self._context.cache
        requests = CounterMetricFamily("fitserve_requests", "Requests answered.", labels=names)
        seconds = HistogramMetricFamily("fitserve_request_seconds", "Time to answer.", labels=names)
        for labels, (*counts, total) in self._requests.copy().items():
            buckets = [
                (str(bound).replace("inf", "+Inf"), count)
                for bound, count in zip(_BOUNDS, accumulate(counts), strict=True)
            ]
            requests.add_metric(list(map(str, labels)), sum(counts))
            seconds.add_metric(list(map(str, labels)), buckets, total)
        yield from (requests, seconds)
        yield GaugeMetricFamily("fitserve_requests_in_flight", "Requests being answered.", self.in_flight)
        held = self._context.admission.held_bytes
        yield GaugeMetricFamily("fitserve_request_memory_bytes", "The memory that large requests have claimed.", held)
        yield CounterMetricFamily("fitserve_cache_hits", "Requests that found their model loaded.", cache.hits)
        yield CounterMetricFamily("fitserve_cache_misses", "Models loaded from disk.", cache.misses)
        yield GaugeMetricFamily("fitserve_cache_bytes", "The estimated size of the loaded models.", cache.size)
        yield GaugeMetricFamily("fitserve_workers", "Live workers.", len(self._context.presence.alive()))
        up = False
        with suppress(Unavailable):
            yield from self._queue()
            up = True
        yield GaugeMetricFamily("fitserve_queue_up", "1 if the queue's database answers.", up)

    def _queue(self) -> Iterator[Metric]:
        queue = self._context.queue
        yield GaugeMetricFamily("fitserve_queue_depth", "Jobs that wait for a worker.", queue.count("queued"))
        yield GaugeMetricFamily("fitserve_jobs_running", "Jobs that a worker has.", queue.count("running"))
        with self._lock:
            now, jobs = datetime.now(UTC), queue.ended_since(self._counted_until - _OVERLAP)
            self._outcomes.update(job.status for job in jobs if job.id not in self._counted)
            self._counted_until, self._counted = now, {job.id for job in jobs}
        ended = CounterMetricFamily("fitserve_jobs", "Jobs that ended since this process started.", labels=["status"])
        for status, count in self._outcomes.items():
            ended.add_metric([status], count)
        yield ended


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request) -> Response:
    """For Prometheus."""
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)

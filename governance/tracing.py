"""OpenTelemetry spans, if the process has a tracer provider.

A span holds only words from our own code or the configuration, and numbers. An error is its class, since
its message may echo the request. The API is never imported here: whoever sets a provider has imported it.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ParamSpec, Self, TypeVar

from ..adapters.calls import error_class

P = ParamSpec("P")
T = TypeVar("T")

_API = "opentelemetry.trace"


class Span:
    """A span that records nothing. `span` gives this when nobody traces."""

    def answered(self, method: str, route: str, status: int) -> None:
        """Describe an HTTP request. `route` is a template, never a path."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass


class _Recorded(Span):
    def __init__(self, recording: Any) -> None:
        self._recording = recording

    def answered(self, method: str, route: str, status: int) -> None:
        self._recording.update_name(route if route.startswith(f"{method} ") else f"{method} {route}")
        self._recording.set_attributes(
            {"http.request.method": method, "http.route": route, "http.response.status_code": status}
        )
        if status >= 500:
            self.failed(str(status))

    def failed(self, kind: str) -> None:
        self._recording.set_attribute("error.type", kind)
        self._recording.set_status(sys.modules[_API].StatusCode.ERROR)


_UNTRACED = Span()


def span(name: str, **attributes: str) -> AbstractContextManager[Span]:
    """Return the span `quietus.NAME`, which is current within its block."""
    tracer = _tracer()
    return _recorded(tracer, f"quietus.{name}", attributes) if tracer else _UNTRACED


def note(**attributes: str) -> None:
    """Set attributes on the enclosing `span`. Pass nothing that came from a caller or a store."""
    if _tracer():
        current = sys.modules[_API].get_current_span()
        current.set_attributes({f"quietus.{name}": str(value) for name, value in attributes.items()})


def traced(name: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Run each call of a blocking function in a span."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            with span(name):
                return function(*args, **kwargs)

        return call

    return decorate


def request_span(headers: list[tuple[bytes, bytes]]) -> AbstractContextManager[Span]:
    """Return a server's span, in the caller's trace. Baggage and `tracestate` are free text, so left out."""
    if not (tracer := _tracer()):
        return _UNTRACED
    from opentelemetry.trace import SpanKind, get_current_span
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier = {"traceparent": dict(headers).get(b"traceparent", b"").decode("latin-1")}
    parent = TraceContextTextMapPropagator().extract(carrier)
    is_known = get_current_span(parent).get_span_context().is_valid
    return _recorded(tracer, "HTTP", {}, kind=SpanKind.SERVER, context=parent if is_known else None)


@contextmanager
def _recorded(tracer: Any, name: str, attributes: dict[str, str], **options: Any) -> Iterator[Span]:
    with tracer.start_as_current_span(
        name, record_exception=False, set_status_on_exception=False, **options
    ) as recording:
        current = _Recorded(recording)
        note(**attributes)
        try:
            yield current
        except Exception as error:
            current.failed(error_class(error))
            raise


def _tracer() -> Any:
    get_provider = getattr(sys.modules.get(_API), "get_tracer_provider", None)
    return get_provider and _tracer_of(get_provider())


@functools.lru_cache(1)
def _tracer_of(provider: Any) -> Any:
    api = sys.modules[_API]
    is_unset = isinstance(provider, api.ProxyTracerProvider | api.NoOpTracerProvider)
    return None if is_unset else provider.get_tracer("quietus")

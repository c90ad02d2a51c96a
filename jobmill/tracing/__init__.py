"""Whether this process traces, and whose trace a submission joins. docs/formats.md has the spans.

A span's attributes are ids, names, counts and codes, and never a job's text. The classes here do
nothing, and `otel.py` has those that send spans.
"""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Literal, Self

Attributes = Mapping[str, str | int | float | list[str] | None]
Carrier = Mapping[str, str]
"""A W3C trace context: `traceparent`, and perhaps `tracestate`."""
SpanKind = Literal["INTERNAL", "CLIENT", "PRODUCER", "CONSUMER"]


class Span:
    """In a `with` block it is the current span, and ends with the block."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        pass

    def note(self, attributes: Attributes) -> None:
        pass

    def fail(self, code: str) -> None:
        pass

    def end(self, at: float | None = None) -> None:
        pass

    def carrier(self) -> Carrier:
        return {}


NO_SPAN = Span()


class Tracer:
    def start(
        self,
        name: str,
        attributes: Attributes,
        kind: SpanKind = "INTERNAL",
        *,
        parent: Carrier | None = None,
        link: Carrier | None = None,
        at: float | None = None,
    ) -> Span:
        """Without a `parent` it is the current span's child. An empty one starts a trace."""
        return NO_SPAN

    def flush(self) -> None:
        pass


_OFF = Tracer()
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_setting_up = threading.Lock()

tracer = _OFF
is_on = False
caller: ContextVar[Carrier | None] = ContextVar("jobmill_trace_caller", default=None)
"""The context that a command or a request came with. Without one, the current span's is used."""


def join(traceparent: str | None, tracestate: str | None) -> None:
    caller.set({"traceparent": traceparent or "", "tracestate": tracestate or ""})


def set_up(warn: Callable[[str], None], *, owns_process: bool = False) -> None:
    """Trace if the program has a tracer provider, or the environment names an exporter.

    Only in a process of jobmill's own does the provider become the global one, for tools to use.
    """
    global tracer, is_on
    with _setting_up:
        if tracer is not _OFF or not ((own := _programs_provider()) or _is_asked_for()):
            return
        try:
            from jobmill.tracing.otel import OtelTracer, provider_from_environment

            tracer = OtelTracer(own or provider_from_environment(is_global=owns_process))
            is_on = True
        # A platform may set these variables for all its programs, so they must stop none.
        except (ImportError, ValueError, RuntimeError) as error:
            cause = "Install the extra `otel`" if isinstance(error, ImportError) else str(error)
            warn(f"OTEL_* variables ask for traces, and none will be sent. {cause.rstrip('.')}.")
            tracer = Tracer()


def _programs_provider() -> object:
    api = sys.modules.get("opentelemetry.trace")
    provider = api and api.get_tracer_provider()
    return None if api and isinstance(provider, api.ProxyTracerProvider) else provider


def _is_asked_for() -> bool:
    exporter = os.getenv("OTEL_TRACES_EXPORTER", "").strip().lower()
    if exporter == "none" or os.getenv("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    return bool(exporter or any(map(os.getenv, _ENDPOINTS)))

"""The ASGI application: the API, health checks, metrics and the dashboard's files."""

from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules
from typing import Any, Literal

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, Field

from jobmill.errors import InputError, UnavailableError
from jobmill.handlers.plugins import load_plugins
from jobmill.kinds.catalog import BUILT_IN
from jobmill.producers.backend import Backend
from jobmill.producers.operation import Operation
from jobmill.producers.system import GetTotals, ListedOverview
from jobmill.schemas.callers import Role
from jobmill.server import dashboard, events
from jobmill.server.adapter import Connected, Route, needing
from jobmill.server.guard import Guard
from jobmill.server.metrics import Metrics
from jobmill.server.monitor import Monitor, Monitoring, Sample, Watching
from jobmill.server.problems import ErrorBody, documented, handle_errors
from jobmill.server.tokens import Token
from jobmill.server.uploads import MAX_UPLOAD_BYTES, ReceivedForm, form_body

_OPERATIONS = (
    "submitting",
    "batches",
    "results",
    "sessions",
    "approvals",
    "erasure",
    "schedules",
    "sources",
    "messages",
    "questions",
    "teams",
    "restoring",
)
"""Modules of `producers/`. The kinds name their own."""

_root = APIRouter(tags=["system"])
# These are of this one server, and no operations.
_own = APIRouter(tags=["system"])
_uploads = APIRouter(tags=["submit"], responses=documented(413, 415))


class Throughput(BaseModel):
    samples: list[Sample]


class Caller(BaseModel):
    name: str | None = Field(description="The token's. Null if the server has no tokens.")
    team: str
    role: Literal["read", "submit", "admin"]
    max_upload_bytes: int
    pending_approvals: int
    erasures: int = Field(description="When this changes, drop any result that you have kept.")


class KeptUpload(BaseModel):
    id: str
    name: str
    size: int


def build_app(monitor: Monitor, tokens: list[Token]) -> FastAPI:
    app = FastAPI(
        title="jobmill",
        version=version("jobmill"),
        summary="Submit LLM jobs, read their results, and follow their events.",
        docs_url=None,  # Both stock pages load their code from a CDN.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"logs": False, "tracing": False},  # They would quote tickets and searches.
    )
    app.state.monitor = monitor
    for operation in routed_operations(monitor.backend):
        Route(operation).add_to(app)
    refusals, bearer = documented(401, 403, 404, 409, 422, 503), needing(Role.READ)
    for router, role in (_uploads, Role.SUBMIT), (_own, Role.READ), (events.router, Role.READ):
        app.include_router(router, prefix="/v1", dependencies=needing(role), responses=refusals)
    app.get(
        "/metrics",
        response_class=PlainTextResponse,
        dependencies=bearer,
        responses=documented(401, 403, 503),
        tags=["system"],
    )(get_metrics)
    app.include_router(_root)
    app.include_router(dashboard.router)
    handle_errors(app)
    app.add_middleware(Guard, tokens=tokens)
    return app


def routed_operations(backend: Backend) -> Iterator[type[Operation]]:
    kinds = list(BUILT_IN.values())
    try:
        kinds += load_plugins(backend.settings).kinds.values()
    except InputError as error:  # They may need what only the workers have installed.
        backend.notify(f"{error} The server goes on without the plug-ins' own routes.")
    modules = [f"jobmill.producers.{name}" for name in _OPERATIONS]
    for name in dict.fromkeys(modules + [kind.operations for kind in kinds if kind.operations]):
        paths = getattr(import_module(name), "__path__", [])  # It may be a package.
        for module in name, *(inner.name for inner in iter_modules(paths, f"{name}.")):
            for found in vars(import_module(module)).values():
                is_operation = isinstance(found, type) and issubclass(found, Operation)
                if is_operation and found.__module__ == module and vars(found).get("route"):
                    yield found


@_uploads.post("/uploads", status_code=201, openapi_extra=form_body())
def keep_upload(form: ReceivedForm) -> KeptUpload:
    """Keep a file on this server, until it is submitted or has been unused for an hour.

    Only its own token can use it. The oldest go once 2,000 MB or 400 files are kept.
    """
    form.uploads.keep(upload := form.upload)
    return KeptUpload(id=upload.id, name=upload.name, size=upload.size)


@_uploads.delete("/uploads/{upload_id}", status_code=204)
def delete_upload(upload_id: str, watch: Watching, backend: Connected) -> None:
    """Delete a kept file now."""
    watch.uploads.drop(watch.uploads.find(upload_id, backend.caller.name))


@_own.get("/me")
def get_caller(backend: Connected) -> Caller:
    """What the caller may do, and how many approvals wait."""
    role: Any = backend.caller.role.name.lower()
    totals = GetTotals().perform(backend)
    return Caller(
        name=backend.caller.name,
        team=backend.caller.team,
        role=role,
        max_upload_bytes=MAX_UPLOAD_BYTES,
        pending_approvals=totals.pending_approvals,
        erasures=totals.erasures,
    )


@_own.get("/overview")
def get_overview(watch: Watching) -> ListedOverview:
    """Workers, queues, the unfinished and the latest batches, and the archive's lag."""
    return watch.overview()


@_own.get("/throughput")
async def get_throughput(watch: Watching) -> Throughput:
    """Jobs a second over the last 15 minutes, or since this server started."""
    return Throughput(samples=list(watch.samples))


def get_metrics(watch: Watching, scraper: Connected) -> Response:
    """The metrics of the token's team, in Prometheus's text format."""
    metrics = Metrics(watch, scraper)
    return Response(generate_latest(metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@_root.get("/healthz")
async def check_health() -> dict[str, Any]:
    """The process is alive. Needs no token."""
    return {"status": "ok"}


@_root.get("/readyz", responses={503: {"model": ErrorBody, "description": "Redis doesn't answer."}})
def check_readiness(monitor: Monitoring) -> dict[str, Any]:
    """Redis answers. Needs no token."""
    try:
        monitor.backend.store.redis.ping()
    except UnavailableError:
        # Anyone may ask, so the reply doesn't say where Redis is.
        raise UnavailableError("Redis doesn't answer.") from None
    return {"status": "ok"}

"""Quietus's own HTTP routes. Each topic is a module with a `router`.

- `memories`, `erasure`, `receipts`, `requests`, `request_batch`, `request_lists`, `documents`, `holds`,
  `subjects`, `retention`, `stores`, `audit`: the topics.
- `rights`: a package of more topics, for the other requests that people make.
- `platforms`: the webhook that Fides calls.
- `door`: what happens before FastAPI sees a request.
- `auth`, `inputs`, `errors`: checking a caller, parsing a request, and reporting a refusal.
- `schemas`: response models that are derived from governance's types.
- `openapi`: the parts of the OpenAPI document that FastAPI cannot read off the routes.
- `work`: running the governor's blocking work.
"""

from functools import cache
from importlib import metadata
from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from fastapi_offline import FastAPIOffline

from ...governance import Governor
from ...governance.auth import Access
from ..settings import ServeSettings
from . import (
    audit,
    documents,
    erasure,
    errors,
    holds,
    memories,
    receipts,
    request_batch,
    request_lists,
    requests,
    retention,
    stores,
    subjects,
)
from .inputs import require_exact_input
from .openapi import complete_document
from .platforms import fides
from .rights import answers, approvals, corrections, inferred, mentions, reads, restrictions

NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False, "operation_spans": False}
"""FastAPI's own would export paths, queries and errors' messages, which hold ids. An older one has none."""

_TOPICS = (
    memories,
    erasure,
    receipts,
    request_batch,
    request_lists,
    documents,
    answers,
    requests,
    fides,
    holds,
    approvals,
    subjects,
    restrictions,
    mentions,
    inferred,
    reads,
    retention,
    corrections,
    stores,
    audit,
)


@cache
def _router() -> APIRouter:
    """Return every topic's routes. Tenants share them, since FastAPI takes half a second to build them."""
    router = APIRouter(
        generate_unique_id_function=lambda route: route.name,
        dependencies=[Depends(require_exact_input)],
        responses=errors.ANY_ROUTE,
    )
    for topic in _TOPICS:
        router.include_router(topic.router)
    return router


def build_api(governor: Governor, settings: ServeSettings) -> FastAPI:
    """Build the application. Its `state.access` is the `Access` that checks its tokens."""
    api = FastAPIOffline(
        title="Quietus",
        summary="Erase a person from AI memory stores, and prove it with a signed receipt.",
        version=metadata.version("quietus"),
        openapi_url="/v1/wrap/openapi.json",
        docs_url="/v1/wrap/docs",
        redoc_url=None,
        static_url="/v1/wrap/docs/assets",
        swagger_ui_oauth2_redirect_url="/v1/wrap/docs/oauth2-redirect",
        swagger_ui_parameters={"validatorUrl": None},
        redirect_slashes=False,
        exception_handlers=errors.HANDLERS,
        telemetry=NO_TELEMETRY,
    )
    api.state.governor, api.state.settings = governor, settings
    api.state.access = Access(governor.ledger, settings.admin_token)
    api.state.on_loop = {}
    api.router.routes.extend(_router().routes)
    complete_document(api)
    return api

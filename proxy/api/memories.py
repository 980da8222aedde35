"""The add and the search that work alike on every store, and citing what a search found."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, Field
from pydantic_core import to_jsonable_python

from ...governance import portable, provenance
from ...governance.history.citation import Citations
from .auth import Admin, ReaderWithin, WriterWithin
from .errors import documented
from .inputs import AboutSubject, Body
from .work import TheGovernor

router = APIRouter(tags=["memories"], responses=documented({502: "The store failed."}))


class InStore(AboutSubject):
    store: str | None = Field(None, description="A store's name. Needed only if there are several.")


class Addition(InStore):
    text: Annotated[str, Field(min_length=1)]
    tags: list[str] = Field(default=[], fail_fast=True, description="For holds and retention rules.")
    actor: str | None = Field(None, description="A claim, kept apart from the token's name.")
    source_ref: str | None = Field(None, description="Where the text came from.")
    valid_from: str | None = Field(
        None, description="A date, or a time with its zone.", examples=["2026-03-01"]
    )
    derives_from: list[str | int] = Field(
        default=[], fail_fast=True, description="The ids of the memories it was made from."
    )
    simulation: str | None = Field(None, description="The name of the test run that it is part of.")


class Search(InStore):
    query: Annotated[str, Field(min_length=1)]


class Hits(Body):
    results: list[Any] | dict[str, Any] = Field(description="What a search returned.", examples=[[]])
    store: str | None = Field(None, description="A store's name. Needed only if several have an id.")


class Upstream(BaseModel):
    upstream: Any = Field(description="The store's own answer.")


async def _on_loop(request: Request) -> Mapping[str, portable.OnLoop]:
    stores: Mapping[str, portable.OnLoop] = request.app.state.on_loop
    return stores


StoresOnLoop = Annotated[Mapping[str, portable.OnLoop], Depends(_on_loop)]
"""By name, the stores that the event loop can call itself. Each call of any other store takes a thread."""


@router.post(
    "/v1/wrap/add", response_model=Upstream, responses=documented({409: "A forgotten or restricted subject."})
)
async def add(caller: WriterWithin, governor: TheGovernor, on_loop: StoresOnLoop, body: Addition) -> Response:
    """Record a write, then send it to the store. Needs the role `write`."""
    store, actor = caller.store(body.store), caller.name
    caller.require_subject(body.subject_id)
    caller.require_unlimited(derives_from=body.derives_from)
    with provenance(**body.model_dump(exclude={"text", *InStore.model_fields})):
        if direct := on_loop.get(store.name):
            return _upstream(await direct.add(body.text, body.subject_id, actor))
        answer = await store.threads.calls.run(lambda: portable.add(store, body.text, body.subject_id, actor))
    return _upstream(answer)


@router.post("/v1/wrap/search", response_model=Upstream, responses=documented({409: "Restricted data."}))
async def search(
    caller: ReaderWithin, governor: TheGovernor, on_loop: StoresOnLoop, body: Search
) -> Response:
    """Search one subject's memories. Needs the role `read`."""
    stores, store, actor = governor.store_set, caller.store(body.store), caller.name
    caller.require_subject(body.subject_id)
    if direct := on_loop.get(store.name):
        return _upstream(await direct.search(stores, body.query, body.subject_id, actor))
    search = partial(portable.search_for_use, stores, store, body.query, body.subject_id, actor)
    return _upstream(await store.threads.calls.run(search))


@router.post("/v1/wrap/cite")
def cite(_: Admin, governor: TheGovernor, body: Hits) -> Citations:
    """Who wrote each search hit, when, and whether it still matches the record. Needs the role `admin`."""
    return governor.cite(body.results, store=body.store)


def _upstream(answer: Any) -> Response:
    """Return the store's answer as JSON. An embedded store may answer with any object."""
    plain = to_jsonable_python(answer, serialize_unknown=True, inf_nan_mode="null", bytes_mode="base64")
    return Response(json.dumps({"upstream": plain}), media_type="application/json")

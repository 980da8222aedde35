"""The Mem0 Platform's routes: those of its OpenAPI file, and of its Python and TypeScript SDKs."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...calls import Call, Effect, FieldValue
from ...http.routes import Reading, Route, RouteTable, administration, reads
from ...rights.scopes import values_in
from ..scopes import scopes_of

ENTITY_FIELDS = ("agent_id", "app_id", "run_id")
_SCOPES = ("user_id", *ENTITY_FIELDS)
_USER = ("body.user_id", "query.user_id")
_MEMORY = {"path.memory_id": "memory"}
_BATCH = {"body.memories[].memory_id": "memory", "body.memories[].id": "memory", "body.memory_ids": "memory"}
_ORGANIZATION = "/api/v1/orgs/organizations/{org_id}"
_PROJECT = f"{_ORGANIZATION}/projects/{{project_id}}"


def users_in(filters: Any) -> list[str]:
    """Return the users that a filter or any other document names, except those under a `NOT`."""
    return list(dict.fromkeys(_users(filters)))


def _users(document: Any) -> Iterator[str]:
    waiting = [(document, False)]
    while waiting:
        value, is_user = waiting.pop()
        if isinstance(value, list):
            waiting += [(each, is_user) for each in reversed(value)]
        elif isinstance(value, dict) and is_user:
            waiting += [(value.get(operator), True) for operator in ("eq", "in")]
        elif isinstance(value, dict):
            waiting += [(each, key == "user_id") for key, each in value.items() if key != "NOT"]
        elif is_user and value not in (None, ""):
            yield str(value)


def _scopes_in(reading: Reading) -> Iterator[FieldValue]:
    """Yield a write's scopes. They may be in the query, the body or its filters, as its user may."""
    yield from values_in({name: reading.query.get(name) for name in ENTITY_FIELDS})
    for body in (each for each in reading.bodies if isinstance(each, dict)):
        batch = body.get("memories")
        for part in (body, body.get("filters"), *(batch if isinstance(batch, list) else ())):
            yield from scopes_of(part, ENTITY_FIELDS) if isinstance(part, dict) else ()


def _is_wildcard(subject: str) -> bool:
    return subject.strip() == "*"


def _with_users(call: Call, filters: Any) -> Call:
    subjects = tuple(dict.fromkeys([*call.subjects, *users_in(filters)]))
    return replace(call, subjects=subjects, wildcard=any(map(_is_wildcard, subjects)))


def _with_filters(call: Call, reading: Reading) -> Call:
    return _with_users(call, [body.get("filters") for body in reading.bodies if isinstance(body, dict)])


def _derived(call: Call, reading: Reading) -> Call:
    """Refine an export or a profile job, which copies existing data and so may be about everyone."""
    call = _with_filters(call, reading)
    named = tuple(subject for subject in call.subjects if not _is_wildcard(subject))
    return replace(call, subjects=named, anybody=call.wildcard or not named, wildcard=False)


def _delete_by_query(call: Call, reading: Reading) -> Call:
    """Refine a delete by filter. It deletes a whole subject only if one user is its only condition."""
    conditions: list[Any] = [
        _document(value) if key == "filters" else {key: _document(value) if key == "metadata" else value}
        for key, values in reading.query.items()
        for value in values
    ]
    filters = [each for each in conditions if isinstance(each, dict) and "metadata" not in each]
    call = _with_users(call, filters)
    if len(call.subjects) == 1 and all(each == {"user_id": call.subjects[0]} for each in conditions):
        return call
    selected = [each for each in filters if each.keys() & {*_SCOPES, "AND", "OR"}]
    if not selected:
        return replace(call, effect=Effect.DELETE, anybody=True)
    selected += [each for each in conditions if isinstance(each, dict) and each.keys() == {"metadata"}]
    return replace(call, effect=Effect.DELETE, selection={"AND": selected})


def _document(text: str) -> Any:
    """Parse a query parameter as JSON, or as the `repr` of a dictionary, which the Python SDK sends."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return parse(text)
    return text


def _delete_entity(call: Call, reading: Reading) -> Call:
    return replace(call, selection={f"{reading.path['entity_type'].lower()}_id": reading.path["entity_id"]})


def _add(line: str) -> Route:
    return Route(line, Effect.WRITE, subjects=_USER, queued=True, refine=_with_filters)


ROUTES = RouteTable(
    [
        # Every GET is a read, and so are these.
        *reads(
            *(f"POST /{version}/memories/search/" for version in ("v1", "v2", "v3")),
            "POST /v2/memories/",
            "POST /v3/memories/",
            "POST /v1/exports/get/",
            "POST /v1/summary/",
        ),
        _add("POST /v1/memories/"),
        _add("POST /v3/memories/add/"),
        Route("POST /v1/users/", Effect.WRITE, subjects=_USER, refine=_with_filters),
        *(Route(f"POST /v1/{kind}/", Effect.WRITE, subjects=_USER) for kind in ("agents", "apps", "runs")),
        Route(
            "POST /v1/exports/", Effect.WRITE, subjects=_USER, makes={"answer.id": "export"}, refine=_derived
        ),
        Route(
            "POST /v2/profiles/jobs/",
            Effect.WRITE,
            subjects=["body.entity_id", "body.entity_ids"],
            queued=True,
            refine=_derived,
        ),
        Route("PUT /v1/memories/{memory_id}/", Effect.UPDATE, subjects=_USER, objects=_MEMORY),
        Route("PUT /v1/batch/", Effect.UPDATE, objects=_BATCH),
        Route("POST /v1/feedback/", Effect.UPDATE, objects={"body.memory_id": "memory"}),
        Route("DELETE /v1/memories/{memory_id}/", Effect.DELETE, objects=_MEMORY),
        Route("DELETE /v1/batch/", Effect.DELETE, objects=_BATCH),
        Route("DELETE /v1/memories/", Effect.DELETE_SUBJECT, queued=True, refine=_delete_by_query),
        Route(
            "DELETE /v2/entities/user/{entity_id}/",
            Effect.DELETE_SUBJECT,
            subjects=["path.entity_id"],
            queued=True,
            refine=_with_filters,
        ),
        Route(
            "DELETE /v2/entities/{entity_type}/{entity_id}/",
            Effect.DELETE,
            queued=True,
            refine=_delete_entity,
        ),
        # These take the entity's number, not its name.
        Route("DELETE /v1/entities/user/{id}/", Effect.DELETE, objects={"path.id": "entity"}, queued=True),
        Route("DELETE /v1/entities/{entity_type}/{id}/", Effect.DELETE, queued=True, anybody=True),
        # These are not resets: the deleted project need not be the one that the key opens.
        *(Route(f"DELETE {path}/", Effect.DELETE, anybody=True) for path in (_ORGANIZATION, _PROJECT)),
        *administration(
            "POST /v2/profiles/settings/",
            "POST /api/v1/orgs/organizations/",
            f"POST {_ORGANIZATION}/projects/",
            f"PATCH {_PROJECT}/",
            *(
                f"{method} {path}/members/"
                for path in (_ORGANIZATION, _PROJECT)
                for method in ("POST", "PUT", "DELETE")
            ),
            "POST /api/v1/webhooks/projects/{project_id}/",
            "PUT /api/v1/webhooks/{webhook_id}/",
            "DELETE /api/v1/webhooks/{webhook_id}/",
        ),
    ],
    scopes=_scopes_in,
)

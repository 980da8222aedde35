"""Zep Cloud 3's routes: every call of zep-cloud 3.30, reads too."""

from dataclasses import replace

from ...calls import Call, Effect
from ...http.routes import Reading, Route, administration, reads

_USER = ["body.user_id"]
_THREAD = {"path.thread_id": "thread"}
_BATCH = {"path.batch_id": "batch"}
_GROUP = "user-groups/{group_uuid}"
_POLICIES = f"abac/{_GROUP}/policy-sets"
_GRAPH_OBJECTS = {"graph/episodes": "episode", "graph/node": "node", "graph/edge": "edge"}
_LISTS = ("episodes", "node", "edge", "observation", "thread-summary")


def _each(method: str, *paths: str) -> list[str]:
    return [f"{method} /api/v2/{path}" for path in paths]


def _setting(call: Call, reading: Reading) -> Call:
    """Treat a change of settings as administration, unless it names a user."""
    return call if call.subjects else replace(call, effect=Effect.ADMIN, content=b"")


def _ingestion(path: str, makes: dict[str, str]) -> Route:
    return Route(f"POST /api/v2/{path}", Effect.WRITE, subjects=_USER, makes=makes, queued=True)


CLONE = Route(
    "POST /api/v2/graph/clone",
    Effect.WRITE,
    subjects=["body.source_user_id", "body.target_user_id"],
    # A clone of a clone is the first user's too.
    objects={"body.source_user_id": "user_clone", "body.source_graph_id": "graph_clone"},
    makes={
        "[body.target_user_id, answer.user_id]": "user_clone",
        "[body.target_graph_id, answer.graph_id]": "graph_clone",
    },
    queued=True,
)
PROCESS_BATCH = Route("POST /api/v2/batches/{batch_id}/process", Effect.WRITE, objects=_BATCH, queued=True)

ROUTES: list[Route] = [
    *reads(
        *_each("GET", "users-ordered", "users/{user_id}"),
        *_each("GET", *(f"users/{{user_id}}/{part}" for part in ("node", "threads", "warm"))),
        *_each("GET", "threads", "threads/{thread_id}/messages", "threads/{thread_id}/context"),
        *_each("GET", "threads/{thread_id}/episodes", "threads/{thread_id}/summary"),
        *_each("GET", "graph/list-all", "graph/{graph_id}", "graph/{graph_id}/warm"),
        *_each("GET", *(f"{path}/{{uuid}}" for path in (*_GRAPH_OBJECTS, "graph/observation"))),
        *_each("GET", "graph/episodes/user/{user_id}", "graph/episodes/graph/{graph_id}"),
        *_each("GET", "graph/episodes/{uuid}/mentions", "graph/documents/{document_id}/episodes"),
        *_each("GET", "graph/node/{uuid}/entity-edges", "graph/node/{uuid}/episodes"),
        *_each("GET", "batches", "batches/{batch_id}", "batches/{batch_id}/items", "tasks/{task_id}"),
        *_each("GET", "projects/info", "projects/observation-steering", "entity-types"),
        *_each("GET", "context-templates", "context-templates/{template_id}"),
        *_each("GET", "custom-instructions", "user-summary-instructions"),
        *_each("GET", "user-groups", "user-groups/users/{user_uuid}", _GROUP, _POLICIES),
        *_each("GET", f"{_GROUP}/members", f"{_GROUP}/members/candidates"),
        *_each("POST", *(f"graph/{kind}/user/{{user_id}}" for kind in _LISTS)),
        *_each("POST", *(f"graph/{kind}/graph/{{graph_id}}" for kind in (*_LISTS, "document-summary"))),
        *_each("POST", "graph/search", "graph/subgraph", "graph/patterns", "graph/node/{uuid}/neighbors"),
    ),
    Route("POST /api/v2/users", Effect.WRITE, subjects=_USER),
    Route("PATCH /api/v2/users/{user_id}", Effect.UPDATE, subjects=["path.user_id"]),
    Route("DELETE /api/v2/users/{user_id}", Effect.DELETE_SUBJECT, subjects=["path.user_id"]),
    Route("POST /api/v2/threads", Effect.WRITE, subjects=_USER, makes={"body.thread_id": "thread"}),
    Route("DELETE /api/v2/threads/{thread_id}", Effect.DELETE, objects=_THREAD),
    *(
        Route(line, Effect.WRITE, objects=_THREAD, makes={"answer.message_uuids": "episode"}, queued=True)
        for line in _each("POST", "threads/{thread_id}/messages", "threads/{thread_id}/messages-batch")
    ),
    # A message and its episode have one UUID.
    Route("PATCH /api/v2/messages/{uuid}", Effect.UPDATE, objects={"path.uuid": "episode"}),
    _ingestion("graph", {"answer.uuid": "episode"}),
    _ingestion("graph-batch", {"answer[].uuid": "episode"}),
    _ingestion("graph/nodes", {"answer.nodes[].uuid": "node"}),
    _ingestion(
        "graph/add-fact-triple",
        {"answer.edge.uuid": "edge", "answer.[source_node.uuid, target_node.uuid]": "node"},
    ),
    *(
        Route(f"{method} /api/v2/{path}/{{uuid}}", effect, objects={"path.uuid": kind})
        for path, kind in _GRAPH_OBJECTS.items()
        for method, effect in (("PATCH", Effect.UPDATE), ("DELETE", Effect.DELETE))
    ),
    CLONE,
    Route("POST /api/v2/graph/create", Effect.WRITE, reads_body=True),
    Route("PATCH /api/v2/graph/{graph_id}", Effect.UPDATE),
    Route("DELETE /api/v2/graph/{graph_id}", Effect.DELETE, objects={"path.graph_id": "graph_clone"}),
    Route("POST /api/v2/batches", Effect.WRITE),
    Route(
        "POST /api/v2/batches/{batch_id}/items",
        Effect.WRITE,
        subjects=["body.items[].user_id"],
        objects={"body.items[].thread_id": "thread"},
        makes=_BATCH,
    ),
    PROCESS_BATCH,
    Route("DELETE /api/v2/batches/{batch_id}", Effect.DELETE, objects=_BATCH),
    *(
        Route(line, effect, subjects=["body.user_ids", "query.user_id"], refine=_setting)
        for effect, lines in (
            (Effect.WRITE, _each("POST", "custom-instructions", "user-summary-instructions")),
            (Effect.UPDATE, _each("PUT", "entity-types", "projects/observation-steering")),
            (Effect.DELETE, _each("DELETE", "custom-instructions", "user-summary-instructions")),
        )
        for line in lines
    ),
    *administration(
        *_each("POST", "context-templates", "user-groups", _POLICIES),
        *_each("POST", f"{_GROUP}/members", f"{_GROUP}/members/bulk-remove"),
        *_each("PUT", "context-templates/{template_id}"),
        *_each("PATCH", "projects/info", _GROUP),
        *_each("DELETE", "context-templates/{template_id}", _GROUP, f"{_GROUP}/members/{{user_uuid}}"),
        *_each("DELETE", f"{_POLICIES}/{{policy_set_uuid}}"),
    ),
]

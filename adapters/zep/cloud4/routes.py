"""Every call of zep-cloud 4. Only a user's creation names a subject: the rest address UUIDs."""

from typing import Any

from ...calls import Effect
from ...http.routes import Route

_USER, _THREAD, _GRAPH = "users/{user}", "threads/{thread}", "graphs/{graph}"
_AGENT = "agents/{agent}"
_SKILL, _TRACE = _AGENT + "/skills/{skill}", _AGENT + "/traces/{trace}"
_IMPORT, _VERIFIER = _AGENT + "/trace-imports/{import}", _AGENT + "/verifiers/{verifier}"
_GROUP, _CONNECTION = "user-groups/{group}", "trace-connections/{connection}"
_MEMBERS = {"body.user_uuids": "user"}
_ITEMS = {f"body.items[].{kind}_uuid": kind for kind in ("user", "thread", "graph")}


def _routes_under(prefix: str, effect: Effect, lines: str, **details: Any) -> list[Route]:
    """Return the routes under a prefix, from `lines` such as `GET, POST list`.

    A user, thread or graph in the path is the route's object.
    """
    routes = []
    for line in lines.split(","):
        method, *rest = line.split()
        path = "/".join(filter(None, ["/api/v4", prefix, *rest]))
        owned = {f"path.{kind}": kind for kind in ("user", "thread", "graph") if f"{{{kind}}}" in path}
        routes.append(Route(f"{method} {path}", effect, **{"objects": owned, **details}))
    return routes


_READ, _WRITE, _UPDATE, _DELETE, _ADMIN = (
    Effect.READ, Effect.WRITE, Effect.UPDATE, Effect.DELETE, Effect.ADMIN
)  # fmt: skip

_USERS = [
    *_routes_under(
        "users",
        _WRITE,
        "POST",
        subjects=["body.user_id"],
        makes={"answer.uuid": "user", "answer.graph_uuid": "graph"},
    ),
    *_routes_under("users", _READ, "POST list, POST lookup"),
    *_routes_under(_USER, _READ, "GET, GET node, GET summary-instructions, GET user-groups"),
    *_routes_under(_USER, _UPDATE, "PATCH, PUT summary-instructions"),
    *_routes_under(_USER, Effect.DELETE_SUBJECT, "DELETE", queued=True),
    *_routes_under("user-groups", _ADMIN, "POST, PATCH {group}, DELETE {group}"),
    *_routes_under("user-groups", _READ, "POST list, GET {group}"),
    *_routes_under(_GROUP, _READ, "POST members/list, POST member-candidates/list"),
    *_routes_under(_GROUP, _WRITE, "POST members", objects=_MEMBERS),
    *_routes_under(_GROUP, _DELETE, "POST members/remove", objects=_MEMBERS),
    *_routes_under(_GROUP, _DELETE, "DELETE members/{user}"),
]

_THREADS = [
    *_routes_under(
        "threads", _WRITE, "POST", objects={"body.user_uuid": "user"}, makes={"answer.uuid": "thread"}
    ),
    *_routes_under("threads", _READ, "GET, POST lookup"),
    *_routes_under(
        _THREAD, _READ, "GET, GET context, GET episodes, GET summary, GET messages, GET messages/{id}"
    ),
    *_routes_under(_THREAD, _WRITE, "POST messages", queued=True),
    *_routes_under(_THREAD, _UPDATE, "PATCH messages/{id}"),
    *_routes_under(_THREAD, _DELETE, "DELETE", queued=True),
]

_GRAPHS = [
    *_routes_under("graphs", _WRITE, "POST", makes={"answer.uuid": "graph"}),
    *_routes_under("graphs", _READ, "POST list, POST lookup, POST query"),
    *_routes_under(
        _GRAPH,
        _READ,
        """GET, GET content-policy, POST content-policy/events/list, POST context, POST subgraph, POST warm,
        GET instructions, GET observation-steering, GET ontology, GET documents/{id}/episodes,
        POST document-summaries/list, POST thread-summaries/list, POST search/thread-summaries,
        POST episodes/list, GET episodes/{id}, POST search/episodes,
        GET episodes/{id}/debug-logs, GET episodes/{id}/ingestion-traces,
        POST nodes/list, GET nodes/{id}, POST search/nodes, POST nodes/{id}/neighbors,
        POST edges/list, GET edges/{id}, POST search/edges, POST hyperedges/list, GET hyperedges/{id},
        POST observations/list, GET observations/{id}, POST search/observations""",
    ),
    *_routes_under(_GRAPH, _WRITE, "POST clone", makes={"answer.graph.uuid": "graph"}, queued=True),
    *_routes_under(
        _GRAPH,
        _WRITE,
        "POST episodes, POST nodes, POST edges, POST hyperedges, POST hyperedges/{id}/edges",
        queued=True,
    ),
    *_routes_under(
        _GRAPH,
        _UPDATE,
        """PATCH, PUT instructions, PUT observation-steering, PUT ontology,
        PATCH episodes/{id}, PATCH nodes/{id}, PATCH edges/{id}, PATCH hyperedges/{id}""",
    ),
    *_routes_under(
        _GRAPH,
        _DELETE,
        """DELETE, DELETE episodes/{id}, DELETE nodes/{id}, DELETE edges/{id},
        DELETE hyperedges/{id}, DELETE hyperedges/{id}/edges/{edge}""",
        queued=True,
    ),
]

# A batch becomes an object of each subject that has an item in it, so processing it meets their fences.
_BATCH = {"path.batch": "batch"}
_BATCHES = [
    *_routes_under("batches", _READ, "GET, GET {batch}, GET {batch}/items"),
    *_routes_under("batches", _ADMIN, "POST"),
    *_routes_under("batches", _WRITE, "POST {batch}/items", objects=_ITEMS, makes=_BATCH),
    *_routes_under("batches", _WRITE, "POST {batch}/process", objects=_BATCH, queued=True),
    *_routes_under("batches", _DELETE, "DELETE {batch}", objects=_BATCH),
]

_PROJECT = [
    *_routes_under("", _READ, "POST lookup, GET tasks, GET tasks/{task}"),
    *_routes_under("", _ADMIN, "POST debug-logs/enable"),
    *_routes_under("context-templates", _READ, "POST list, GET {id}"),
    *_routes_under("context-templates", _ADMIN, "POST, PUT {id}, DELETE {id}"),
    *_routes_under(
        "project",
        _READ,
        """GET, GET content-policy, GET content-policy/revisions, GET content-policy/revisions/{id},
        GET instructions, GET observation-steering, GET ontology, GET user-summary-instructions""",
    ),
    *_routes_under(
        "project",
        _ADMIN,
        """PATCH, PUT content-policy, PUT instructions, PUT observation-steering, PUT ontology,
        PUT user-summary-instructions""",
    ),
]

# An agent's traces and skills belong to no user: they are recorded, and no receipt covers them.
_AGENTS = [
    *_routes_under("agents", _ADMIN, "POST"),
    *_routes_under("agents", _READ, "POST list"),
    *_routes_under(
        _AGENT,
        _READ,
        """GET, POST context, GET learning, GET learning-runs, GET literal-policy, GET skill-candidates,
        GET skill-candidates/{id}, GET skill-publications, POST skills/list, POST skills/search,
        POST task-families/list, POST traces/list, GET trace-imports, POST verifiers/list""",
    ),
    *_routes_under(
        _AGENT,
        _ADMIN,
        "PATCH, POST breaking-changes, PUT literal-policy, POST split-plan, POST task-families/rename",
    ),
    *_routes_under(
        _AGENT,
        _WRITE,
        """POST skills, POST skills/import, POST traces, POST trace-imports,
        POST skill-candidates/{id}/candidates/{candidate}/evaluations""",
    ),
    *_routes_under(_AGENT, _DELETE, "DELETE"),
    *_routes_under(
        _SKILL,
        _READ,
        """GET, GET evidence, GET publication, GET relations, GET versions, POST versions/compare,
        GET versions/{id}, GET versions/{id}/export/{task}""",
    ),
    *_routes_under(
        _SKILL,
        _WRITE,
        "POST evaluations, POST versions, POST versions/{id}/export, POST uses, POST uses/{id}/outcome",
    ),
    *_routes_under(_SKILL, _UPDATE, "POST approve, POST retire, POST restore-version"),
    *_routes_under(_TRACE, _READ, "GET, GET events, GET summary, GET summary/versions"),
    *_routes_under(_TRACE, _WRITE, "POST events"),
    *_routes_under(_TRACE, _UPDATE, "PATCH, POST abandon, POST close, POST correct-task-family, POST reopen"),
    *_routes_under(_TRACE, _DELETE, "DELETE, DELETE events/{id}"),
    *_routes_under(_IMPORT, _READ, "GET, GET runs, GET runs/{id}, GET runs/{id}/items"),
    *_routes_under(_IMPORT, _ADMIN, "PATCH, POST pause, POST resume"),
    *_routes_under(_IMPORT, _WRITE, "POST runs"),
    *_routes_under(_IMPORT, _DELETE, "DELETE"),
    *_routes_under(_VERIFIER, _READ, "GET"),
    *_routes_under(_VERIFIER, _ADMIN, "PATCH, POST invalidate-evidence, POST revoke"),
    *_routes_under("trace-connections", _READ, "GET"),
    *_routes_under("trace-connections", _ADMIN, "POST"),
    *_routes_under(_CONNECTION, _READ, "GET, GET projects, POST traces/get, POST traces/list"),
    *_routes_under(_CONNECTION, _ADMIN, "PATCH, DELETE, POST verify"),
]

ROUTES = [*_USERS, *_THREADS, *_GRAPHS, *_BATCHES, *_PROJECT, *_AGENTS]

"""Whom each read of Zep's three interfaces asks about."""

from ..http.reads import ReadRule, named

_V2, _V4, _ID = "api/v2/", "api/v4/", named("id")
_SUMMARY = "/(context|summary)"
_NO_VERB = "(?!(list|lookup|query)$)"


def _under(path: str, kind: str, summaries: str = _SUMMARY) -> list[ReadRule]:
    """Return the rules for the reads of one object and of all that is below it."""
    return [
        ReadRule(path + summaries, objects={"path.id": kind}, summary=True),
        ReadRule(f"{path}(/.*)?", objects={"path.id": kind}),
    ]


CLOUD3_READS = [
    ReadRule(
        f"{_V2}(projects/info|entity-types|context-templates(/.*)?|tasks/[^/]+|batches(/[^/]+)?)",
        impersonal=True,
    ),
    ReadRule(f"{_V2}(users|graph)/[^/]+/warm|{_V2}user-groups(/[^/]+)?", impersonal=True),
    ReadRule(
        f"{_V2}(custom-instructions|user-summary-instructions|projects/observation-steering)", impersonal=True
    ),
    *(
        ReadRule(path, subjects=["path.id"], objects={"path.id": "user_clone"})
        for path in (f"{_V2}users/{_ID}(/.*)?", f"{_V2}graph/[^/]+/user/{_ID}")
    ),
    *_under(f"{_V2}threads/{_ID}", "thread"),
    ReadRule(
        f"{_V2}graph/(search|subgraph|patterns)",
        subjects=["body.user_id"],
        objects={"body.user_id": "user_clone", "body.graph_id": "graph_clone"},
    ),
    ReadRule(f"{_V2}graph/list-all"),
    ReadRule(f"{_V2}graph/([^/]+/graph/)?{_ID}", objects={"path.id": "graph_clone"}),
    *_under(f"{_V2}graph/episodes/{_ID}", "episode"),
    *_under(f"{_V2}graph/node/{_ID}", "node"),
    *_under(f"{_V2}graph/edge/{_ID}", "edge"),
]

CLOUD4_READS = [
    ReadRule(
        f"{_V4}(project|context-templates|tasks|agents|trace-connections)(/.*)?|{_V4}batches(/[^/]+)?",
        impersonal=True,
    ),
    ReadRule(f"{_V4}user-groups/[^/]+|{_V4}graphs/[^/]+/warm", impersonal=True),
    *_under(f"{_V4}users/{_NO_VERB}{_ID}", "user"),
    *_under(f"{_V4}threads/{_NO_VERB}{_ID}", "thread"),
    *_under(f"{_V4}graphs/{_NO_VERB}{_ID}", "graph"),
]

COMMUNITY_READS = [
    ReadRule("healthz", impersonal=True),
    ReadRule(f"{_V2}users/{_ID}(/sessions)?", subjects=["path.id"]),
    ReadRule(f"{_V2}sessions/search", subjects=["body.user_id"], objects={"body.session_ids": "session"}),
    *_under(f"{_V2}sessions/{_ID}", "session"),
]

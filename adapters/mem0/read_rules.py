"""Whom each read of the Mem0 server and of the Platform asks about."""

from ..http.reads import ReadRule, named

_FILTERS = ("body.filters.user_id", "body.filters.AND[].user_id", "body.filters.and[].user_id")
_MEMORY = {"path.id": "memory"}

SERVER_READS = [
    ReadRule(r"|docs|redoc|openapi\.json|configure(/providers)?|api-keys|auth/[^/]+", impersonal=True),
    ReadRule("generate-instructions|api/health", impersonal=True),
    ReadRule("search", subjects=("body.user_id", *_FILTERS)),
    ReadRule("memories", subjects=["query.user_id"]),
    ReadRule(f"memories/{named('id')}(/history)?", objects=_MEMORY),
]

PLATFORM_READS = [
    ReadRule("v1/(ping|stats)|v2/profiles/settings|api/v1/(orgs|webhooks)/.*", impersonal=True),
    ReadRule("v1/memories(/search)?", subjects=["body.user_id", "query.user_id"]),
    ReadRule("v[23]/memories(/search)?", subjects=_FILTERS),
    ReadRule("v1/memories/events"),
    ReadRule(f"v1/memories/{named('id')}(/history)?", objects=_MEMORY),
    ReadRule(f"v2/entities/user/{named('user')}", subjects=["path.user"]),
    ReadRule(f"v2/entities/user/{named('user')}/profile", subjects=["path.user"], summary=True),
    ReadRule("v1/summary", subjects=_FILTERS, summary=True),
    ReadRule(
        "v1/exports/get",
        subjects=[f"(!(body.memory_export_id) && {each}) || `[]`" for each in _FILTERS],
        objects={"body.memory_export_id": "export"},
        summary=True,
    ),
]

"""The Community Edition's routes, from its server's router."""

from dataclasses import replace
from urllib.parse import unquote

from ...calls import Call, Effect, ObjectId
from ...http.routes import Reading, Route, RouteTable, reads

_USERS, _SESSIONS, _FACT = "/api/v2/users", "/api/v2/sessions", "/api/v2/facts/{fact_uuid}"
_USER, _SESSION = f"{_USERS}/{{user_id}}", f"{_SESSIONS}/{{session_id}}"


def _decoded_twice(call: Call, reading: Reading) -> Call:
    """Add each id's twice-decoded form, since the server's router and its handlers both decode paths."""
    subjects = tuple(dict.fromkeys([*call.subjects, *map(unquote, call.subjects)]))
    objects = tuple(
        dict.fromkeys([*call.objects, *(ObjectId(kind, unquote(key)) for kind, key in call.objects)])
    )
    effect = Effect.DELETE if call.effect is Effect.DELETE_SUBJECT and len(subjects) > 1 else call.effect
    return replace(call, effect=effect, subjects=subjects, objects=objects)


def _new_session(call: Call, reading: Reading) -> Call:
    """Attribute a new session that has no user to the subject who had its id before."""
    return (
        call if call.subjects else replace(call, objects=reading.object_ids({"body.session_id": "session"}))
    )


def _on_user(method: str, effect: Effect) -> Route:
    return Route(f"{method} {_USER}", effect, subjects=["path.user_id"], refine=_decoded_twice)


def _on_session(line: str, effect: Effect, *, queued: bool = False) -> Route:
    return Route(line, effect, objects={"path.session_id": "session"}, queued=queued, refine=_decoded_twice)


ROUTES = RouteTable(
    [
        *reads(
            *(f"GET {path}{end}" for path in (_USERS, _SESSIONS) for end in ("", "-ordered")),
            *(f"GET {_USER}{end}" for end in ("", "/sessions")),
            *(f"GET {_SESSION}{end}" for end in ("", "/memory", "/messages", "/messages/{message_uuid}")),
            f"GET {_FACT}",
            f"POST {_SESSIONS}/search",
        ),
        Route(f"POST {_USERS}", Effect.WRITE, subjects=["body.user_id"], makes={"answer.uuid": "user"}),
        _on_user("PATCH", Effect.UPDATE),
        _on_user("DELETE", Effect.DELETE_SUBJECT),
        Route(
            f"POST {_SESSIONS}",
            Effect.WRITE,
            subjects=["body.user_id"],
            makes={"answer.session_id": "session"},
            refine=_new_session,
        ),
        _on_session(f"PATCH {_SESSION}", Effect.UPDATE),
        _on_session(f"POST {_SESSION}/memory", Effect.WRITE, queued=True),
        _on_session(f"PATCH {_SESSION}/messages/{{message_uuid}}", Effect.UPDATE),
        _on_session(f"DELETE {_SESSION}/memory", Effect.DELETE),
        Route(f"DELETE {_FACT}", Effect.DELETE, objects={"path.fact_uuid": "fact"}),
    ]
)

import pytest

from quietus.adapters.calls import Effect
from quietus.adapters.zep.cloud3 import routes as cloud3_routes
from quietus.adapters.zep.cloud4 import routes as cloud4_routes
from quietus.adapters.zep.community import routes as community_routes

USER, SESSION = "users/{user_id}", "sessions/{session_id}"
MESSAGE, FACT = f"{SESSION}/messages/{{message_uuid}}", "facts/{fact_uuid}"
COMMUNITY_SERVER = {
    "GET": [
        *("users", "users-ordered", USER, f"{USER}/sessions", "sessions", "sessions-ordered", SESSION),
        *(f"{SESSION}/memory", f"{SESSION}/messages", MESSAGE, FACT),
    ],
    "POST": ["users", "sessions", "sessions/search", f"{SESSION}/memory"],
    "PATCH": [USER, SESSION, MESSAGE],
    "DELETE": [USER, f"{SESSION}/memory", FACT],
}
POSTS_THAT_CHANGE = {
    *("remove", "approve", "retire", "restore-version"),
    *("abandon", "close", "correct-task-family", "reopen"),
}


def community():
    """Yield the table's route for each of the server's, found as a request finds it."""
    for method, paths in COMMUNITY_SERVER.items():
        for path in paths:
            match = community_routes.ROUTES.match(method, ["api", "v2", *path.split("/")])
            assert match, f"no route for {method} {path}"
            assert match[0].line == f"{method} /api/v2/{path}"
            yield match[0]


@pytest.mark.parametrize(
    ("table", "at_least"),
    [(community, 21), (lambda: cloud3_routes.ROUTES, 99), (lambda: cloud4_routes.ROUTES, 193)],
    ids=["community", "cloud3", "cloud4"],
)
def test_a_hold_stops_every_route_that_deletes_or_overwrites_and_no_plain_add(table, at_least):
    routes = list(table())
    assert len({route.line for route in routes}) >= at_least
    for route in routes:
        if route.effect is Effect.ADMIN:
            assert not any(word in route.line for word in ("/users/", "/threads/", "/graph")), route.line
        else:
            method, last = route.line.split()[0], route.line.rpartition("/")[2]
            changes = method in ("DELETE", "PATCH", "PUT") or last in POSTS_THAT_CHANGE
            assert route.effect.destroys == changes, route.line

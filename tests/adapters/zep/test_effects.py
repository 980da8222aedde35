import pytest

from quietus.adapters.calls import Effect
from quietus.adapters.zep.cloud3 import routes as cloud3_routes
from quietus.adapters.zep.cloud4 import routes as cloud4_routes
from quietus.adapters.zep.community import routes as community_routes

COMMUNITY = [route for each in community_routes.ROUTES._routes.values() for _, route in each]
POSTS_THAT_CHANGE = {
    *("remove", "approve", "retire", "restore-version"),
    *("abandon", "close", "correct-task-family", "reopen"),
}


@pytest.mark.parametrize("routes", [COMMUNITY, cloud3_routes.ROUTES, cloud4_routes.ROUTES])
def test_a_hold_stops_every_route_that_deletes_or_overwrites_and_no_plain_add(routes):
    for route in routes:
        if route.effect is Effect.ADMIN:
            assert not any(word in route.line for word in ("/users/", "/threads/", "/graph")), route.line
        else:
            method, last = route.line.split()[0], route.line.rpartition("/")[2]
            changes = method in ("DELETE", "PATCH", "PUT") or last in POSTS_THAT_CHANGE
            assert route.effect.destroys == changes, route.line

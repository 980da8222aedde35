import re

import httpx
import pytest

from kit.api import api_client, bearer, entries
from kit.sidecar import sidecar
from kit.stores import Store
from quietus.governance.auth import Access, Role
from quietus.proxy.api.door import routes_of
from quietus.proxy.app import Sidecar
from quietus.proxy.metrics import Metrics
from quietus.proxy.settings import ServeSettings

OPEN = r"/healthz|/v1/wrap/(key|checkpoint|consistency|ready\w*|openapi\.json|docs(/.*)?)"
BELOW_ADMIN = {
    "POST /v1/wrap/add": Role.WRITE,
    "POST /v1/wrap/search": Role.READ,
    "GET /v1/wrap/receipts": Role.READ,
    "POST /v1/wrap/receipts": Role.READ,
    "GET /v1/wrap/receipts/{certificate_id}": Role.READ,
    "GET /v1/wrap/metrics": Role.METRICS,
    "GET /v1/audit/verify": Role.READ,
}


def test_every_route_refuses_a_missing_token_and_too_weak_a_role(tmp_path):
    """A new route must need `admin`, unless it is listed above."""
    with sidecar(tmp_path, {}) as running, httpx.Client(base_url=running.url) as client:
        access = Access(running.governor.ledger)
        tokens = {role: access.create(f"a {role}", role) for role in Role}
        revoked = access.create("gone", Role.ADMIN)
        access.revoke("gone")
        routes = routes_of(Sidecar(running.governor, ServeSettings(), {}, Metrics())._api)
        guarded = [
            f"{method} {route.path_format}"
            for route in routes
            if not re.fullmatch(OPEN, route.path_format)
            for method in route.methods
        ]
        assert {*BELOW_ADMIN, "POST /v1/wrap/forget/{subject_id}"} <= set(guarded)
        for line in guarded:
            request = re.sub(r"{\w+}", "u1", line).split()
            for headers in [{}, bearer("wrong"), bearer(revoked), {"authorization": tokens[Role.ADMIN]}]:
                response = client.request(*request, headers=headers)
                assert (response.status_code, response.json()["code"]) == (401, "unauthenticated"), line
                assert response.headers["www-authenticate"] == "Bearer"
            weaker = list(Role)[: list(Role).index(BELOW_ADMIN.get(line, Role.ADMIN))]
            for role, token in tokens.items():
                status = client.request(*request, headers=bearer(token)).status_code
                assert status == 403 if role in weaker else status not in (401, 403), (line, role)


def test_a_revocation_is_seen_at_once_by_another_worker(tmp_path):
    with api_client(tmp_path, {}, "one") as one, api_client(tmp_path, {}, "two") as two:
        assert one.get("receipts?subject_id=u1").status_code == 200
        Access(two.governor.ledger).revoke("one")
        assert one.get("receipts?subject_id=u1").status_code == 401


def test_a_denial_names_the_route_and_not_the_subject(tmp_path):
    with api_client(tmp_path, {"main": (store := Store())}) as api:
        api.post("forget/ada", headers=bearer(Access(api.governor.ledger).create("app", Role.WRITE)))
        [denial] = entries(api.governor.ledger, "denial")
    assert (denial["actor"], denial["route"]) == ("app", "POST /v1/wrap/forget/{subject_id}")
    assert not store.calls


@pytest.mark.parametrize(("no_auth", "status"), [(True, 200), (False, 401)])
def test_only_no_auth_lets_a_caller_in_without_a_token(tmp_path, no_auth, status):
    with sidecar(tmp_path, {}, no_auth=no_auth) as running:
        assert httpx.get(f"{running.url}/v1/audit/verify").status_code == status

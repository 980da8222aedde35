import httpx
import pytest

from kit.api import api_client, bearer, entries
from kit.sidecar import sidecar
from kit.stores import Store
from quietus.governance.auth import Access, Role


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

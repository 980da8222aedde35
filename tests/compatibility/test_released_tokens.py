"""A release knows nothing of limits or the narrow roles, so it must not take such a token at all."""

from contextlib import closing

import httpx
import pytest

from kit.api import bearer
from quietus.governance.auth import Access, Role
from quietus.ledger import Ledger

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_a_release_takes_a_limited_token_for_an_unknown_one(release, tmp_path):
    with closing(Ledger(path := tmp_path / "ledger")) as ledger:
        access = Access(ledger)
        plain = access.create("plain", Role.ADMIN, made_by="environment")
        limited = [
            access.create("stores", Role.ADMIN, stores=["crm"]),
            access.create("prefix", Role.ADMIN, subject_prefix="acme:"),
            access.create("brief", Role.ADMIN, expires="2999-01-01"),
            *(access.create(role, role) for role in (Role.DESK, Role.HOLDS, Role.AUDITOR)),
        ]
        with release.serving("--ledger", path, "--store", "http", "--upstream", "http://127.0.0.1:9") as url:
            answers = [
                httpx.get(f"{url}/v1/audit/verify", headers=bearer(each)) for each in (plain, *limited)
            ]
        assert [each.status_code for each in answers] == [200] + [401] * len(limited)
        assert [each["name"] for each in release.json("token", "list", "--ledger", path)] == ["plain"]
        release.run("token", "revoke", "desk", "--ledger", path)
        assert access.grant("desk") is None

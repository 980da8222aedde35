import json

import pytest

from kit.endpoint import endpoint
from quietus.governance.config.deployment import configured_resolver
from quietus.governance.config.model import Config
from quietus.ledger import QuietusError


def resolver(service, **more):
    return configured_resolver(Config.model_validate({"resolver": {"url": service.url, **more}}))


def test_an_email_resolves_to_every_id_that_the_service_names(monkeypatch):
    monkeypatch.setenv("USERS_KEY", "k")
    with endpoint(answer=b'{"subject_ids": ["u1", 2]}') as service:
        assert resolver(service, api_key_env="USERS_KEY")("a@example.com") == ["u1", "2"]
    headers, body = service.calls.get_nowait()
    assert (headers["authorization"], json.loads(body)) == ("Bearer k", {"email": "a@example.com"})


@pytest.mark.parametrize(
    ("status", "answer"),
    [(404, b'{"subject_ids": []}'), (307, b""), (200, b"{}"), (200, b'{"subject_ids": "u1"}')],
)
def test_a_failure_is_never_no_match(status, answer):
    with endpoint(status, answer) as service, pytest.raises(QuietusError, match="resolver"):
        resolver(service)("a@example.com")
    assert service.calls.qsize() == 1

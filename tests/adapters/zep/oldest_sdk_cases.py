"""The oldest zep-cloud that the `zep` extra allows, on the simulator. `.ci/elsewhere lowest` runs this."""

import pytest
from zep_cloud import Message, Zep

from kit.simulators.zep_cloud3 import KEY, Cloud3
from quietus.wrap import SubjectForgottenError, wrap

HELLO = [Message(role="user", content="I live in Berlin.")]


def test_a_user_is_forgotten_and_then_fenced(tmp_path, monkeypatch):
    monkeypatch.delenv("ZEP_API_URL", raising=False)
    with Cloud3() as zep:
        client = wrap(Zep(api_key=KEY, base_url=f"{zep.url}/api/v2"), ledger=tmp_path / "ledger")
        client.user.add(user_id="u1")
        client.thread.create(thread_id="t1", user_id="u1")
        client.thread.add_messages("t1", messages=HELLO)
        assert zep.holds("Berlin")
        assert client.forget("u1").complete
        with pytest.raises(SubjectForgottenError):
            client.thread.add_messages("t1", messages=HELLO)
        assert not zep.holds("Berlin")

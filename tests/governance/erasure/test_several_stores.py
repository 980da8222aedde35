"""One receipt over real Mem0 and a simulated Zep, from `Governor` and from quietus.toml."""

import sys
from types import SimpleNamespace

import pytest
import tomli_w
from zep_python.client import Zep

from kit.mem0 import open_mem0, shut
from kit.simulators.zep_community import KEY, Community
from quietus.governance import Governor
from quietus.governance.config.deployment import Deployment
from quietus.wrap import wrap

pytestmark = pytest.mark.parametrize("source", ["Governor", pytest.param("toml", marks=pytest.mark.slow)])


@pytest.fixture
def world(source, tmp_path, monkeypatch):
    """Both stores hold u1. `given(*names)` opens a governor that has only those."""
    monkeypatch.delenv("ZEP_API_URL", raising=False)
    monkeypatch.setenv("ZEP_KEY", KEY)
    ledger, memory = tmp_path / "ledger", open_mem0(tmp_path / "mem0")
    monkeypatch.setitem(sys.modules, "shop_memory", SimpleNamespace(make=lambda: memory))
    monkeypatch.syspath_prepend(tmp_path)

    def given(*names):
        if source == "Governor":
            clients = {"mem0": memory, "zep": Zep(base_url=zep.url, api_key=KEY)}
            return Governor(ledger, {name: clients[name] for name in names})
        tables = {
            "mem0": {"kind": "python", "factory": "shop_memory:make"},
            "zep": {"kind": "zep-ce", "url": zep.url, "api_key_env": "ZEP_KEY"},
        }
        path = tmp_path / "quietus.toml"
        path.write_text(tomli_w.dumps({"ledger": "ledger", "stores": {name: tables[name] for name in names}}))
        return Deployment(path).governor()

    with Community() as zep:
        wrap(memory, ledger=ledger, name="mem0").add("Lives in Berlin.", user_id="u1", infer=False)
        client = wrap(Zep(base_url=zep.url, api_key=KEY), ledger=ledger, name="zep")
        client.user.add(user_id="u1", first_name="Ada")
        client.memory.add_session(session_id="s1", user_id="u1")
        yield SimpleNamespace(memory=memory, zep=zep, given=given)
    shut(memory)


def verdicts(receipt):
    return {store.name: store.verdict for store in receipt.stores}


def test_a_store_that_is_down_does_not_stop_the_other_and_is_made_good_later(world):
    with world.given("zep", "mem0") as keeper:
        world.zep.down = True
        first = keeper.forget("u1", timeout=5)
        assert (first.verdict, verdicts(first)) == ("unknown", {"mem0": "verified", "zep": "unknown"})
        assert world.memory.get_all(filters={"user_id": "u1"})["results"] == []
        assert world.zep.holds("Ada")

        world.zep.down = False
        second = keeper.forget("u1")
        assert (second.complete, verdicts(second)) == (True, {"mem0": "verified", "zep": "verified"})
        assert second.follows == first.certificate.certificate_id
        assert not world.zep.holds("Ada")


def test_a_store_that_was_written_to_and_not_given_is_named_as_unknown(world):
    with world.given("mem0") as keeper:
        receipt = keeper.forget("u1")
    assert (receipt.verdict, verdicts(receipt)) == ("unknown", {"mem0": "verified", "zep": "unknown"})
    assert receipt.downstream_error.startswith("zep (all) not_read")
    assert world.zep.holds("Ada")

"""A request to seal is carried out whole or refused, and a refused one leaves nothing behind."""

import datetime
import sys
import types

import httpx
import pytest
from mem0 import Memory

from kit.mem0 import files_holding
from kit.sealing import WORDS, remember, texts
from kit.sidecar import sidecar
from quietus.governance.config.deployment import Deployment
from quietus.wrap import InvalidInputError, install, wrap

pytestmark = pytest.mark.slow


def test_a_wrap_that_was_refused_does_not_make_the_next_one_seal(raw, ledger):
    with pytest.raises(InvalidInputError):
        wrap(raw, ledger=ledger, seal=True, name="")
    assert type(raw) is Memory
    remember(raw, "ada", "Likes tea")
    assert wrap(raw, ledger=ledger).forget("ada").sealing is None


def test_a_refused_wrap_adds_no_field_to_a_sealed_client(memory, raw, ledger):
    with pytest.raises(InvalidInputError):
        wrap(raw, ledger=ledger, seal=True, seal_fields=["topic"], name="")
    remember(again := wrap(raw, ledger=ledger, seal=True), "ada", "Likes tea", metadata={"topic": "drink"})
    assert again.get_all(filters={"user_id": "ada", "topic": "drink"})["results"]


def test_a_second_wrap_cannot_ask_for_a_field_that_would_stay_in_the_clear(raw, ledger):
    memory = wrap(raw, ledger=ledger, seal=True, seal_fields=["ward"])
    assert wrap(memory, seal=True, seal_fields=["ward"]) is wrap(memory) is memory
    with pytest.raises(InvalidInputError, match="`diagnosis` in `seal_fields`"):
        wrap(memory, seal=True, seal_fields=["ward", "diagnosis"])


@pytest.mark.parametrize("first", [{}, {"seal": True}])
def test_a_second_installation_cannot_ask_to_seal_more(ledger, first):
    with install(ledger=ledger, **first), pytest.raises(InvalidInputError, match="already installed without"):
        install(ledger=ledger, seal=True, seal_fields=["diagnosis"])


def test_a_configuration_cannot_seal_on_the_default_ledger(tmp_path, monkeypatch):
    monkeypatch.delenv("QUIETUS_LEDGER")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "default_app.py").write_text(
        "import pathlib, kit.mem0\n"
        "client = lambda: kit.mem0.open_mem0(pathlib.Path(__file__).parent / 'mem0')"
    )
    config = tmp_path / "quietus.toml"
    config.write_text('[stores.mem0]\nkind = "python"\nfactory = "default_app:client"\nseal = true\n')
    with pytest.raises(InvalidInputError, match="a ledger that you have chosen"):
        Deployment(config).governor(create=True)


def test_a_sealed_field_takes_a_date_as_one_in_the_clear_does(raw, ledger):
    memory, day = wrap(raw, ledger=ledger, seal=True, seal_fields=["born"]), datetime.date(1990, 5, 17)
    key = remember(memory, "ada", "Likes tea", metadata={"born": day, "seen": day})
    assert memory.get(key)["metadata"] == {"born": "1990-05-17", "seen": "1990-05-17"}
    assert texts(memory, "ada") == ["Likes tea"]


def test_a_sidecar_seals_the_first_write_that_it_takes(raw, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "served_app", types.SimpleNamespace(open=lambda: raw))
    with sidecar(
        tmp_path, {"main": {"kind": "python", "factory": "served_app:open", "seal": True}}
    ) as running:
        body = {"subject_id": "ada", "text": WORDS["ada"][0]}
        assert httpx.post(f"{running.url}/v1/wrap/add", json=body, headers=running.admin).is_success
        assert texts(raw, "ada") == [WORDS["ada"][0]]
    assert not files_holding(tmp_path, WORDS["ada"][0])

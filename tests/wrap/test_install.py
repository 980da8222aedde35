"""`install()`, on real Mem0 and on its real SDK against a simulated Platform."""

import asyncio
import copy
import gc
import subprocess
import sys
import weakref

import mem0
import pydantic
import pytest
from mem0 import AsyncMemory, Memory, MemoryClient
from zep_python.client import Zep

from kit.mem0 import files_holding, open_mem0
from kit.simulators import zep_community
from kit.simulators.mem0_platform import KEY, Platform
from quietus.adapters.inference import known_classes
from quietus.governance import Governor
from quietus.governance.errors import UnsupportedStoreError
from quietus.wrap import InvalidInputError, SubjectForgottenError, governor, install, wrap


class Subclass(Memory):
    def add(self, messages, **options):
        return super().add(messages, **options)


class Framework(pydantic.BaseModel, arbitrary_types_allowed=True):
    client: Memory


@pytest.fixture
def installed(tmp_path):
    with install(ledger=tmp_path / "ledger") as installation:
        yield installation


def writes(keeper):
    return [entry["effect"] for entry in keeper.ledger.entries() if entry["type"] == "write"]


@pytest.mark.parametrize("kind", [Memory, Subclass])
def test_a_client_in_a_pydantic_field_is_recorded_erased_and_fenced(installed, tmp_path, kind):
    client = Framework(client=open_mem0(tmp_path / "mem0", kind)).client
    client.add("Lives in Berlin.", user_id="u1")
    assert isinstance(client, kind)
    assert writes(governor(client)) == ["write"]
    assert files_holding(tmp_path / "mem0", "Berlin")

    assert installed.governor().forget("u1").verdict == "verified"
    assert not files_holding(tmp_path / "mem0", "Berlin")
    for each in (client, copy.copy(client)):
        with pytest.raises(SubjectForgottenError):
            each.add("Lives in Oslo.", user_id="u1")


def test_the_ledger_is_the_same_as_with_wrap_alone(tmp_path):
    def story(client):
        client.add("Lives in Berlin.", user_id="u1")
        keeper = Governor(governor(client).ledger, {"mem0": client})
        assert keeper.forget("u1").verdict == "verified"
        return [entry["type"] for entry in keeper.ledger.entries()]

    with install(ledger=tmp_path / "ledger"), install():
        client = open_mem0(tmp_path / "a")
    assert wrap(client) is client
    assert story(client) == story(wrap(open_mem0(tmp_path / "b"), ledger=tmp_path / "other"))


def test_an_async_client_is_governed(installed, tmp_path):
    async def scenario():
        client = open_mem0(tmp_path / "mem0", AsyncMemory)
        await client.add("Lives in Berlin.", user_id="u1")
        return await installed.governor().aforget("u1")

    assert asyncio.run(scenario()).verdict == "verified"
    assert not files_holding(tmp_path / "mem0", "Berlin")


def test_one_receipt_covers_each_live_store_once(installed, tmp_path):
    with Platform(survives=()) as platform:
        clients = [open_mem0(tmp_path / "a"), open_mem0(tmp_path / "b")]
        clients += [MemoryClient(KEY, platform.url), MemoryClient(KEY, platform.url)]
        for client in clients:
            client.add("Lives in Berlin.", user_id="u1")
        assert writes(installed.governor()) == ["write"] * 4
        receipt = installed.governor().forget("u1")
        assert [store.verdict for store in receipt.stores] == ["verified"] * 3
        assert not clients[3].get_all(filters={"user_id": "u1"})["results"]
    assert not files_holding(tmp_path, "Berlin")


def test_zeps_sub_clients_are_governed(installed, monkeypatch):
    monkeypatch.delenv("ZEP_API_URL", raising=False)
    with zep_community.Community() as zep:
        client = Zep(base_url=zep.url, api_key=zep_community.KEY)
        client.user.add(user_id="u1")
        assert writes(governor(client)) == ["write"]
        assert installed.governor().forget("u1").verdict == "verified"
        with pytest.raises(SubjectForgottenError):
            client.user.add(user_id="u1")


@pytest.mark.slow
def test_a_dropped_client_is_freed_at_once_and_its_store_is_unknown(installed, tmp_path):
    kept, dropped = open_mem0(tmp_path / "a"), open_mem0(tmp_path / "b")
    dropped.add("Lives in Berlin.", user_id="u1")
    files = weakref.ref(dropped.vector_store)
    gc.disable()
    try:
        del dropped
        assert files() is None
    finally:
        gc.enable()
    assert installed.governor().forget("u1").verdict == kept.forget("u1").verdict == "unknown"


def test_the_last_uninstall_leaves_later_clients_alone(tmp_path):
    init = Memory.__init__
    with install() as first:
        install().uninstall()
        during = open_mem0(tmp_path / "a")
    first.uninstall()
    assert Memory.__init__ is init
    with pytest.raises(InvalidInputError, match="not wrapped"):
        governor(open_mem0(tmp_path / "b"))
    during.add("Lives in Berlin.", user_id="u1")
    assert writes(first.governor()) == ["write"]


def test_a_client_that_cannot_be_governed_is_not_made(installed, tmp_path, monkeypatch):
    monkeypatch.setattr(mem0.memory.main, "SQLiteManager", lambda path: object())
    with pytest.raises(UnsupportedStoreError, match="not Mem0's own SQLite history"):
        open_mem0(tmp_path / "mem0")
    with pytest.raises(InvalidInputError, match="no client"):
        installed.governor()


@pytest.mark.parametrize("options", [{"leger": "x"}, {"on_delete": "never"}])
def test_a_bad_option_installs_nothing(options):
    init = Memory.__init__
    with pytest.raises((TypeError, InvalidInputError), match=next(iter(options))):
        install(**options)
    assert Memory.__init__ is init


IMPORTED_LATER = """
import importlib, sys
from quietus.adapters.inference import known_classes
from quietus.wrap import install

install()
assert not {package for package, _ in known_classes()} & sys.modules.keys()
for package, name in known_classes():
    module = importlib.import_module(package)
    found = getattr(module, name, None) or getattr(importlib.import_module(f"{package}.client"), name)
    print(found.__init__.__code__.co_name)
"""


@pytest.mark.slow
def test_it_imports_no_sdk_and_reaches_every_known_class_that_is_imported_later():
    printed = subprocess.check_output([sys.executable, "-c", IMPORTED_LATER], text=True)
    assert printed.split() == ["governing_init"] * len(known_classes())

"""`seal` and `unseal` while the application runs, and from every door."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kit.files.traces import DenseVectors
from kit.mem0 import files_holding, open_mem0, shut
from kit.sealing import EVERY_WORD, WORDS, comparable, found, populate, remember, texts
from quietus.cli.app import run
from quietus.wrap import InvalidInputError, governor, wrap


class Stop(Exception):
    pass


def many(memory, user, count):
    messages = [{"role": "user", "content": f"Fact {at} of {user}"} for at in range(count)]
    return [row["id"] for row in memory.add(messages, user_id=user)["results"]]


def test_a_store_goes_in_and_comes_out_as_it_was(raw, tmp_path, ledger):
    ids = populate(raw, raw)["ada"]

    def answers(memory):
        calls = [memory.search("keeps", filters={"user_id": "ada"}), *map(memory.history, ids)]
        return calls, memory.db.get_last_messages("user_id=ada")

    before, keeper = comparable(list(answers(raw))), governor(wrap(raw, ledger=ledger, seal=True))
    assert [(each.state, each.remaining) for each in keeper.seal(dry_run=True)] == [("sealing", 8)]
    [report] = keeper.seal()
    assert (report.state, report.converted, report.history_converted, report.problem) == (
        "sealed",
        8,
        18,
        None,
    )
    assert not [word for word in EVERY_WORD if files_holding(tmp_path, word)]
    assert comparable(list(answers(raw))) == before
    assert keeper.seal()[0].converted == 0
    assert keeper.unseal()[0].state == "unsealed"
    keeper.close()
    shut(raw)
    plain = open_mem0(tmp_path / "mem0")
    assert comparable(list(answers(plain))) == before
    assert wrap(plain, ledger=ledger).forget("ada", dry_run=True).data_found


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["seal", "unseal"])
def test_a_conversion_that_stops_halfway_answers_as_before_and_goes_on(raw, ledger, direction):
    raw.embedding_model = DenseVectors()
    if direction == "unseal":
        wrap(raw, ledger=ledger, seal=True)
    many(raw, "ada", 400)
    memory = wrap(raw, ledger=ledger, seal=True)
    queries = [f"Fact {at} of ada" for at in range(0, 400, 40)]
    before = [found(memory, "ada", each, top_k=15) for each in queries]

    def stop(done, total):
        raise Stop(done, total)

    with pytest.raises(Stop, match="250, 400"):
        getattr(governor(memory), direction)(progress=stop)
    assert [found(memory, "ada", each, top_k=15) for each in queries] == before
    [report] = getattr(governor(memory), direction)()
    assert (report.state, report.converted) == (f"{direction}ed", 150)
    assert [found(memory, "ada", each, top_k=15) for each in queries] == before


@pytest.mark.slow
def test_no_update_delete_or_erasure_is_undone_by_a_conversion(raw, location):
    memory, ended = wrap(raw, ledger=location), threading.Event()
    ids = {user: many(memory, user, 150) for user in ("ada", "bob", "cyd")}
    memory = wrap(raw, ledger=location, seal=True)

    def convert():
        while not ended.is_set():
            assert [each.problem for each in (*governor(memory).seal(), *governor(memory).unseal())] == [
                None
            ] * 2

    def change(user):
        for at, key in enumerate(ids[user][:60]):
            memory.delete(key) if at % 2 else memory.update(key, f"Changed {at}")

    with ThreadPoolExecutor() as pool:
        converting, changes = pool.submit(convert), [pool.submit(change, user) for user in ("ada", "bob")]
        try:
            assert memory.forget_memory(ids["cyd"][0]).verdict == "verified"
            assert memory.forget("cyd").complete
            for each in changes:
                each.result()
        finally:
            ended.set()
        converting.result()
    for user in "ada", "bob":
        expected = [
            *(f"Changed {at}" for at in range(0, 60, 2)),
            *(f"Fact {at} of {user}" for at in range(60, 150)),
        ]
        assert texts(memory, user) == sorted(expected)
    assert governor(memory).recheck("cyd").complete


def test_a_field_that_is_named_later_is_sealed_in_the_older_rows(memory, raw, ledger, tmp_path):
    word = WORDS["ada"][0]
    key = remember(memory, "ada", "Saw a doctor", metadata={"diagnosis": word})
    [report] = governor(wrap(raw, ledger=ledger, seal=True, seal_fields=["diagnosis"])).seal()
    assert (report.converted, files_holding(tmp_path, word)) == (1, [])
    assert memory.get(key)["metadata"] == {"diagnosis": word}
    assert found(memory, "ada", "saw a doctor") == ["Saw a doctor"]


def test_another_collections_history_is_left_in_the_clear(tmp_path, ledger):
    ours, theirs = (open_mem0(tmp_path / name, history=tmp_path / "history.db") for name in ("a", "b"))
    remember(ours, "ada", "Likes tea")
    key = remember(theirs, "bob", "Likes rum")
    [report] = governor(wrap(ours, ledger=ledger, seal=True)).seal()
    assert (report.history_converted, report.history_left) == (1, 3)
    assert theirs.history(key)[0]["new_memory"] == "Likes rum"


def test_a_store_without_seal_cannot_be_converted(raw, ledger):
    with pytest.raises(InvalidInputError, match="seal=True"):
        governor(wrap(raw, ledger=ledger)).seal()


@pytest.mark.slow
def test_the_commands_seal_unseal_and_count_what_a_restore_has_lost(tmp_path, monkeypatch, capsys):
    def quietus(*arguments):
        status = run([*arguments, "--json"])
        return status, json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("QUIETUS_LEDGER")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "sealed_app.py").write_text(
        "import functools, pathlib, kit.mem0\n"
        "client = functools.cache(lambda: kit.mem0.open_mem0(pathlib.Path('mem0').resolve()))"
    )
    store = '[stores.mem0]\nkind = "python"\nfactory = "sealed_app:client"\nseal = true\n'
    (tmp_path / "quietus.toml").write_text(f'ledger = "ledger"\n{store}')
    import sealed_app

    quietus("init")
    remember(sealed_app.client(), "ada", "Likes tea")
    assert [(each["state"], each["remaining"]) for each in quietus("seal", "--dry-run")[1]] == [
        ("unsealed", 1)
    ]
    assert quietus("unseal")[1][0]["state"] == "unsealed"
    assert quietus("doctor")[0] == 0
    status, [report] = quietus("seal")
    assert (status, report["state"], report["converted"]) == (0, "sealed", 1)
    assert quietus("unseal")[1][0]["state"] == "unsealed"
    assert quietus("seal", "--dry-run")[1][0]["state"] == "unsealed"
    quietus("seal")
    quietus("backup", "--out", "backup")
    remember(sealed_app.client(), "bob", "Likes rum")
    shut(sealed_app.client())
    sealed_app.client.cache_clear()
    (tmp_path / "ledger").rename(tmp_path / "lost")
    assert quietus("restore", "backup", "--keys", "lost", "--accept-loss")[1]["dark_subjects"] == 1

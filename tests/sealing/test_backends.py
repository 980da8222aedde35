"""On each real backend: in the clear, mixed, sealed, erased, and in the clear again."""

import pytest

from kit.backends.base import kits
from kit.files.traces import DenseVectors, Search, secret
from kit.sealing import EVERY_WORD, WORDS, comparable, populate, remember
from quietus.wrap import SealedStoreError, governor, wrap

FIELD, LATER = secret("a sealed field"), secret("said later")


@pytest.mark.slow
@pytest.mark.timeout(400)  # The first run installs the server.
@pytest.mark.parametrize("kind", kits(), ids=lambda kind: kind.name)
def test_a_backend_answers_alike_in_every_state(kind, tmp_path, ledger):
    with kind(tmp_path / "backend") as kit:
        raw = kit.open()
        raw.embedding_model = embedder = DenseVectors()

        def answers(user):
            kit.settle(raw)
            ask = [(text, embedder.embed(text)) for text in (f"Keeps {WORDS[user][2]}", WORDS[user][5])]
            stores = (raw.vector_store, raw.entity_store)
            rows = [
                store.search(*each, 10, {"user_id": user}) for store, each in zip(stores, ask, strict=True)
            ]
            best = [[(row.payload["data"], pytest.approx(row.score, abs=1e-4)) for row in e] for e in rows]
            return best, comparable([*map(raw.get, ids[user][2:]), *map(raw.history, ids[user])])

        ids = populate(raw, raw, lambda: kit.settle(raw))
        ids["bob"].append(remember(raw, "bob", "Saw a doctor", metadata={"diagnosis": FIELD}))
        kit.settle(raw)
        clear_rows, before = kit.rows(raw), {user: answers(user) for user in WORDS}
        assert before["bob"][0][0][0][0] == f"Keeps {WORDS['bob'][2]}"

        memory = wrap(raw, ledger=ledger, seal=True, seal_fields=["diagnosis"])
        keeper = governor(memory)
        keeper.purge_orphans()
        before = {user: (before[user][0], answers(user)[1]) for user in WORDS}
        later = remember(memory, "cyd", f"Keeps {LATER}")
        kit.settle(raw)
        memory.update(later, f"Still keeps {LATER}")
        assert {user: answers(user) for user in WORDS} == before

        [report] = keeper.seal(sole_writer=True, timeout=90)
        assert (report.state, report.problem, report.remaining, report.history_left) == ("sealed", None, 0, 0)
        assert {user: answers(user) for user in WORDS} == before
        words = [*EVERY_WORD, FIELD, LATER]
        assert not [word for word in words if word in repr(kit.rows(raw))]
        out_of_reach = report.scrub.plan.remains if report.scrub.plan else ()
        assert not [path for path in Search(kit, words, []).files() if kit.kept_as(path) not in out_of_reach]
        assert not Search(kit, [LATER], [embedder.embed(f"Still keeps {LATER}")]).files()
        with pytest.raises(SealedStoreError):
            wrap(raw, ledger=ledger)

        receipt = memory.forget("ada", timeout=90)
        assert (receipt.sealing.key, receipt.sealing.stores[0].in_clear) == ("destroyed", "yes")
        rows = {copy.name: copy.remaining for copy in receipt.stores[0].copies}
        assert [rows[name] for name in ("memories", "history", "messages", "entities")] == [0] * 4

        assert [(each.state, each.problem) for each in keeper.unseal(timeout=90)] == [("unsealed", None)]
        assert answers("bob") == before["bob"]
        now = kit.rows(raw)
        assert now.pop(later)["data"] == f"Still keeps {LATER}"
        assert now == {key: row for key, row in clear_rows.items() if row["user_id"] == "bob"}

"""On each real backend, its own client and a search of its files bear out what Quietus says."""

import uuid

import pytest

from kit import stores_table
from kit.backends.base import kits
from kit.files.traces import DenseVectors, Search, secret
from quietus.wrap import governor, wrap

ERASED, OTHERS = "ada", ("bob", "cyd")
BATCHES, HERS, THEIRS = 3, 500, 10
"""The three people's adds take turns, so that their rows share pages and segments."""


class Scene:
    """A wrapped Mem0 on a kit's backend, with three people's memories and an entity for each."""

    def __init__(self, kit, ledger):
        self.kit, self.raw = kit, kit.open()
        self.raw.embedding_model = embedder = DenseVectors()
        self.memory = wrap(self.raw, ledger=ledger)
        self.texts = {user: [] for user in (ERASED, *OTHERS)}
        for _ in range(BATCHES):
            for user in self.texts:
                last = self.add(user, HERS if user == ERASED else THEIRS)
                if len(self.texts[user]) in (HERS, THEIRS):
                    self.add_entity(user, last)
        hers = [*self.texts[ERASED], self.word(ERASED, "entity")]
        self.search = Search(kit, [text.split()[-1] for text in hers], embedder.embed_batch(hers))

    def word(self, user, which):
        return secret(f"{self.kit.name} {user} {which}")

    def add(self, user, count):
        """Mem0 stores in one batch all that its model extracts. Returns the last memory's id."""
        texts = [f"Keeps {self.word(user, len(self.texts[user]) + at)}" for at in range(count)]
        added = self.memory.add([{"role": "user", "content": text} for text in texts], user_id=user)
        assert [row["memory"] for row in added["results"]] == texts
        self.texts[user] += texts
        return added["results"][-1]["id"]

    def add_entity(self, user, memory_id):
        name = self.word(user, "entity")
        row = {"data": name, "entity_type": "PROPER", "linked_memory_ids": [memory_id], "user_id": user}
        vector = self.raw.embedding_model.embed(name)
        self.raw.entity_store.insert(vectors=[vector], ids=[str(uuid.uuid4())], payloads=[row])

    def rows(self):
        self.kit.settle(self.raw)
        return self.kit.rows(self.raw)

    def answers(self):
        return {
            (user, text): self.kit.search(self.raw, text, user)
            for user in OTHERS
            for text in self.texts[user][: BATCHES * THEIRS : THEIRS]
        }

    def bear_out(self, receipt):
        """Check the verdict, and return the names for where her bytes are. None stands for no name."""
        self.kit.settle(self.raw)
        is_live = bool(self.search.within("\n".join(self.kit.other_live_texts(self.raw)).encode()))
        files = self.search.files()
        places = {self.kit.kept_as(path) for path in files}
        if is_live:
            assert receipt.verdict == "still_present"
        elif receipt.verdict == "still_present":
            assert files, f"nothing bears out: {receipt.downstream_error}"
        elif receipt.verdict == "verified":
            assert None not in places, files
        assert places - {None} <= set(receipt.not_covered), files
        if any(name.startswith("database_") for name in receipt.not_covered):
            assert "database_server_storage" in receipt.not_covered, "released programs look for this name"
        return places


def remains(receipt):
    """Return the copy classes that still have her data, and what the backend may keep out of reach."""
    found = {copy.name for copy in receipt.stores[0].copies if copy.verdict == "still_present"}
    named = {name for name in receipt.not_covered if name.startswith("database_")}
    return found | (named - {"database_server_storage"} or named)


@pytest.mark.slow
@pytest.mark.stores_table
@pytest.mark.timeout(400)  # The first run installs the server.
@pytest.mark.parametrize("kind", kits(), ids=lambda kind: kind.name)
def test_the_backend_bears_out_the_verdict_and_the_scrub(kind, tmp_path, ledger):
    with kind(tmp_path / "backend") as kit:
        scene = Scene(kit, ledger)
        before, answers = scene.rows(), scene.answers()
        others = {key: row for key, row in before.items() if row["user_id"] in OTHERS}
        assert len(before) - len(others) == 1500 + 1
        assert len(others) == len(OTHERS) * (BATCHES * THEIRS + 1)
        assert all(found[0] == text for (_, text), found in answers.items())
        kept = [kinds for path, kinds in scene.search.files().items() if path.name != "history.db"]
        assert set().union(*kept) >= set(kit.readable)

        receipt = scene.memory.forget(ERASED, timeout=90)
        assert receipt.data_found
        assert scene.rows() == others  # So no control row has stayed either.
        places = scene.bear_out(receipt)
        assert scene.answers() == answers

        (report,) = governor(scene.memory).scrub(sole_writer=True, timeout=90)
        assert (report.status, report.problem) == ("scrubbed" if report.plan else "unsupported", None)
        later = governor(scene.memory).recheck(ERASED, timeout=90)
        places_later = scene.bear_out(later)
        if plan := report.plan:
            if receipt.verdict == "verified" and plan.removes:
                assert places & set(plan.removes), "the search found nothing for the scrub to remove"
            assert {*places_later, *later.not_covered}.isdisjoint(plan.removes)
            assert set(plan.remains) <= set(later.not_covered)
            assert [each.id for each in later.scrubs] == [report.id]
        assert scene.rows() == others
        assert scene.answers() == answers

        added = scene.add(OTHERS[0], 1)
        assert scene.rows().keys() == {*others, added}

    verdict = f"`{receipt.verdict}`"
    if later.verdict != receipt.verdict:
        verdict += f", and `{later.verdict}` after a scrub"
    stores_table.check_row(kit.name, verdict, remains(receipt), remains(receipt) - remains(later))

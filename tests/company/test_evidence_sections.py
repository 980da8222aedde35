"""The evidence sets simulations apart, hides no real erasure, and accounts for the read log."""

import json
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from itertools import count

import pytest

from kit.mem0 import open_mem0, shut
from kit.postgres import ledger_in
from kit.stores import Store, texts
from quietus.governance import InvalidInputError
from quietus.governance.evidence import simulation_key, verify_evidence, write_evidence
from quietus.governance.evidence.manifest import Manifest
from quietus.ledger import NotGenuineError
from quietus.wrap import governor, provenance, wrap

pytestmark = [pytest.mark.slow, pytest.mark.on_both]

RUN = "load test for Ada"


@pytest.fixture
def bundle(tmp_path):
    numbers = count()

    def made(memory, **period):
        made.folder, ledger = tmp_path / f"bundle-{next(numbers)}", governor(memory).ledger
        made.evidence = write_evidence(ledger, made.folder, **period)
        assert verify_evidence(made.folder, ledger.verifier_key) == made.evidence
        assert not any(RUN in each.read_text() for each in made.folder.iterdir())
        report = json.loads((made.folder / "evidence.json").read_text())

        def column(path, name):
            section, table = path.split(".")
            return [row[name] for row in report[section][table]["rows"]]

        return column

    return made


@pytest.fixture
def real(tmp_path):
    yield (memory := open_mem0(tmp_path / "mem0"))
    shut(memory)


def add(memory, subject="u1", **declared):
    with provenance(**declared):
        return memory.add("Likes tea.", user_id=subject, infer=False)["results"][0]["id"]


def test_the_section_is_there_when_empty(bundle):
    (memory := wrap(Store())).add("tea", user_id="u1")
    column = bundle(memory)
    assert column("simulations.runs", "simulation") == column("simulations.writes", "entry") == []
    assert "## Simulations and probes" in (bundle.folder / "EVIDENCE.md").read_text()


def test_a_simulation_and_what_derives_from_it_leave_the_main_sections(bundle, real):
    first = add(memory := wrap(real), simulation=RUN)
    memory.update(first, "Likes coffee.")
    memory.delete(add(memory, derives_from=[first]))
    assert memory.forget("u1").complete
    assert real.get(first) is None
    column = bundle(memory)
    assert column("memories.trails", "entry") == column("erasures.receipts", "entry") == []
    assert column("simulations.writes", "how") == ["declared", "change", "derived", "change"]
    assert column("simulations.runs", "simulation") == [simulation_key(governor(memory).ledger, RUN)]
    assert column("simulations.receipts", "verdict") == ["verified"]
    assert len(set(column("simulations.trails", "memory"))) == 2


def test_a_simulations_own_chat_turns_are_no_sign_of_a_real_person(bundle, real):
    with provenance(simulation=RUN):
        (memory := wrap(real)).add("Likes tea.", user_id="u1")
    assert {each.name: each.found_before for each in memory.forget("u1").stores[0].copies}["messages"] == 1
    assert bundle(memory)("simulations.receipts", "verdict") == ["verified"]


def test_a_mark_moves_nothing_that_is_real(bundle, real):
    memory = wrap(real)
    true, made_up = add(memory), add(memory, "u2", simulation=RUN)
    add(memory, "u3", derives_from=[true, made_up])
    with provenance(simulation=RUN):
        memory.update(true, "Likes coffee.")
        memory.delete(true)
        memory.forget("u1")
        memory.forget("never-written")
    column = bundle(memory)
    assert column("simulations.writes", "how") == ["declared"]
    assert len(column("erasures.receipts", "id")) == 2
    assert len(set(column("memories.trails", "memory"))) == 2


def erased_and_readmitted(memory, _):
    memory.forget("u1")
    governor(memory).readmit("u1")


@pytest.mark.parametrize(
    ("why", "before", "aliases"),
    [
        ("real_write", lambda memory, _: add(memory), []),
        ("other_rows", lambda _, real: add(real), []),
        ("other_rows", lambda memory, real: memory.delete(add(real)), []),
        ("other_rows", lambda _, real: real.add([{"role": "assistant", "content": "Hi"}], user_id="u1"), []),
        ("request", lambda memory, _: governor(memory).requests.submit("R-1", "u1"), []),
        ("erased_before", erased_and_readmitted, []),
        ("alias", lambda *_: None, ["u2"]),
    ],
)
def test_any_sign_of_a_real_person_keeps_every_erasure_in_the_register(bundle, real, why, before, aliases):
    before(memory := wrap(real), real)
    add(memory, simulation=RUN)
    receipt = governor(memory).forget("u1", aliases=aliases)
    column = bundle(memory)
    assert receipt.certificate.certificate_id in column("erasures.receipts", "id")
    assert (column("simulations.receipts", "id"), column("simulations.kept", "why")) == ([], [why])
    assert column("simulations.writes", "how") == ["declared"]


def test_a_failure_needs_attention_once_its_subject_has_a_real_write(bundle):
    memory = wrap(store := Store(lie=True))
    with provenance(simulation=RUN):
        memory.add("tea", user_id="u1")
    memory.forget("u1", timeout=0.2)
    assert bundle(memory)("simulations.attention", "state") == ["still_present"]
    assert (bundle.evidence.attention["still_present"], texts(store)) == (0, ["tea"])
    governor(memory).readmit("u1")
    memory.add("coffee", user_id="u1")
    assert bundle(memory)("erasures.attention", "state") == ["still_present"]
    assert bundle.evidence.attention["still_present"] == 1


def test_an_erasure_that_was_cut_short_before_it_looked_needs_attention(bundle):
    class Interrupted(Store):
        def get_all(self, user_id=None):
            if interrupts:
                raise KeyboardInterrupt
            return super().get_all(user_id)

    interrupts, store = False, Interrupted()
    store.add("written without Quietus", user_id="u1")
    with provenance(simulation=RUN):
        (memory := wrap(store)).add("tea", user_id="u1")
    interrupts = True
    with pytest.raises(KeyboardInterrupt):
        memory.forget("u1")
    column = bundle(memory)
    assert column("erasures.attention", "state") == ["unfinished"]
    assert (bundle.evidence.attention["unfinished"], column("simulations.kept", "why")) == (1, ["not_listed"])


def test_probes_are_listed_with_the_simulations(bundle, real):
    memory = wrap(real)
    assert not governor(memory).doctor()[0].problem
    column = bundle(memory)
    assert column("memories.trails", "entry") == column("erasures.receipts", "entry") == []
    assert (column("simulations.runs", "probe"), column("simulations.receipts", "kind")) == (
        [True],
        ["probe"],
    )


@pytest.mark.parametrize("name", ["", True, "x" * 2000])
def test_a_simulation_needs_a_name(name):
    with pytest.raises(InvalidInputError), provenance(simulation=name):
        pass


@pytest.fixture
def read(tmp_path):
    memory = wrap(Store(), ledger=ledger_in(tmp_path), log_reads=True)
    for subject in "u1", "u2", "u3", "u4":
        memory.add("tea", user_id=subject)
        with provenance(actor=RUN):
            memory.search("tea", user_id=subject)
    with governor(memory) as logging:
        logging.reads("u1")
        yield memory


@pytest.mark.folder_only
def test_records_of_reads_are_checked_against_their_digests(bundle, read, tmp_path):
    read.forget("u1")
    column = bundle(read)
    assert [column("reads.records", name) for name in ("records", "intact", "erased")] == [[4], [3], [1]]
    assert (column("reads.by_token", "reads"), bundle.evidence.ok) == ([3], True)
    with closing(sqlite3.connect(tmp_path / "ledger/ledger.db")) as sql, sql:
        gone, changed, _ = sql.execute("SELECT subject FROM sealed WHERE name LIKE '%reads/%'").fetchall()
        sql.execute("DELETE FROM sealed WHERE name LIKE '%reads/%' AND subject = ?", gone)
        sql.execute(
            "UPDATE sealed SET value = zeroblob(60) WHERE name LIKE '%reads/%' AND subject = ?", changed
        )
    column = bundle(read)
    assert [column("reads.records", name) for name in ("intact", "missing", "altered")] == [[1], [1], [1]]
    assert sum(column("reads.damaged", "missing")) == sum(column("reads.damaged", "altered")) == 1
    assert "read_log" in [each.kind for each in bundle.evidence.faults]
    assert bundle(read, end="2020-01-01")("reads.records", "store") == []


def test_an_expired_record_is_no_damage_and_a_gap_shows(bundle):
    memory = wrap(Store(), log_reads=True, read_log_days=0.01 / 86400)
    memory.search("tea", user_id="u1")
    with governor(unlogged := wrap(Store(), ledger=governor(memory).ledger, name="other")):
        unlogged.search("tea", user_id="u1")
    with governor(memory) as logging:
        while logging.reads("u1"):
            time.sleep(0.01)
        logging.reads("u1")  # The last call may have hidden the record, and not yet deleted it.
        column = bundle(memory)
    assert (column("reads.records", "expired"), bundle.evidence.ok) == ([1], True)
    assert column("reads.gaps", "reason") == ["logging_off"]


@pytest.mark.parametrize("lie", [{"intact": 3}, {"intact": 3, "expired": 1}])
def test_an_account_of_the_records_that_does_not_fit_the_log_is_refused(bundle, read, lie):
    bundle(read)
    ledger, path = governor(read).ledger, bundle.folder / "manifest"
    manifest = Manifest.open(path.read_text(), ledger.trusted)
    said = manifest.statement.reads
    reads = replace(said, records={store: counts | lie for store, counts in said.records.items()})
    with ledger.read() as view:
        signer = ledger.signer(view)
    path.write_text(replace(manifest, statement=replace(manifest.statement, reads=reads)).sign(signer))
    with pytest.raises(NotGenuineError, match="account of the read log"):
        verify_evidence(bundle.folder, ledger.verifier_key)

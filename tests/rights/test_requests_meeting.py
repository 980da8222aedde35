"""Where restrictions, scopes and subject fields meet crashes, concurrent calls and each other."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from kit.mem0 import files_holding, open_mem0, shut
from kit.sealing import texts
from kit.stores import Gate
from quietus.wrap import Review, SubjectRestrictedError, governor, wrap

pytestmark = pytest.mark.slow

FIELDS = ["actor_id", "customer_id"]
HERS, HIS = "I am pregnant with Zebulon", "I restore old tractors"
CHAT = [{"role": "user", "name": "alice", "content": HERS}, {"role": "user", "name": "bob", "content": HIS}]
ALICE = {"user_id": "shop", "metadata": {"customer_id": "alice"}}

KILLED = f"""
import os, signal, sys, threading
from pathlib import Path
from kit.mem0 import open_mem0
from quietus.wrap import wrap

folder = Path(sys.argv[1])
raw = open_mem0(folder / "mem0")
saved, save = threading.Barrier(4, timeout=15), raw.db.save_messages

def never_answer_a_thread(*turns):
    save(*turns)
    if threading.current_thread().daemon:
        saved.wait()
        threading.Event().wait()

raw.db.save_messages = never_answer_a_thread
delete = raw.vector_store.delete
raw.vector_store.delete = lambda *a, **k: (delete(*a, **k), os.kill(os.getpid(), signal.SIGKILL))
memory = wrap(raw, ledger=folder / "ledger", subject_fields={FIELDS!r}, seal=True)
memory.add("Zebulon kicks", user_id="ada", run_id="monday")
memory.add("I like tea", user_id="ada")
for text, options in [
    ({CHAT!r}, dict(user_id="room")),
    ("Zebulon is due", {ALICE!r}),
    ("Our budget", dict(user_id="cy", metadata=dict(org_id="acme"))),
]:
    threading.Thread(target=memory.add, args=[text], kwargs=options, daemon=True).start()
saved.wait()
memory.forget("monday", scope="run_id", timeout=10)
"""


@pytest.fixture
def opening(tmp_path):
    """Returns Mem0 as it is, and with options also wraps it."""
    raws, wrapped = [], []

    def opening(**options):
        raws[:] = raws or [open_mem0(tmp_path / "mem0")]
        if options:
            wrapped.append(wrap(raws[0], ledger=tmp_path / "ledger", **options))
        return (wrapped[-1], governor(wrapped[-1])) if options else raws[0]

    yield opening
    for each in wrapped:
        governor(each).close()
    for each in raws:
        shut(each)


@contextmanager
def paused_before_its_turns(raw, add):
    """Runs an add that has saved its memories, and saves its turns when the block ends."""
    gate, save = Gate(), raw.db.save_messages
    raw.db.save_messages = lambda *turns: (gate.wait(), save(*turns))
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(add)
        assert gate.reached.wait(10)
        del raw.db.save_messages
        try:
            yield
        finally:
            gate.open()
        adding.result()


def turns(raw):
    return sorted(row[0] for row in raw.db.connection.execute("SELECT content FROM messages"))


def reasons(receipt):
    return set().union(*(store.reason_codes for store in receipt.stores))


def settle(g, subject, ours, **scope):
    """Claims the unclaimed rows that have one of these texts, disowns the rest, and erases again."""
    for row in g.unclaimed(subject, **scope):
        g.claim(subject, [row.id], ours=row.text in ours, **scope)
    return g.forget(subject, **scope)


def test_after_a_kill_in_three_adds_and_a_scopes_erasure_only_what_is_asked_for_goes(opening, tmp_path):
    tests = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "-Pc", KILLED, tmp_path], env=tests, capture_output=True, text=True
    )
    assert done.returncode == -signal.SIGKILL, done.stderr
    memory, g = opening(seal=True)
    memory.add("A later visitor", user_id="shop")
    memory.add("A private note", user_id="cy")

    assert g.forget("monday", scope="run_id").complete
    assert reasons(g.forget("acme", scope="org_id")) == {"unclaimed"}
    assert [row.text for row in g.unclaimed("acme", scope="org_id")] == ["A private note"]
    assert settle(g, "acme", [], scope="org_id").complete
    assert reasons(g.forget("alice")) == {"awaits_review", "unclaimed"}
    assert reasons(settle(g, "alice", ["Zebulon is due"])) == {"awaits_review"}

    left = "".join(g.export(each).to_json() for each in ("shop", "cy", "ada"))
    assert ("Zebulon" in left, "budget" in left, len(turns(opening()))) == (False, False, 4)
    decisions = {
        e.key: Review("erase") if e.text == HERS else Review("keep", "Bob's") for e in g.inferred("alice")
    }
    assert g.review_inferred("alice", decisions).complete
    assert [texts(memory, each) for each in ("room", "shop", "cy", "ada")] == [
        [HIS],
        ["A later visitor"],
        ["A private note"],
        ["I like tea"],
    ]


def test_a_turn_saved_beside_a_customers_older_call_waits_for_a_claim(opening, tmp_path):
    raw = opening()
    with paused_before_its_turns(raw, lambda: raw.add(HERS, **ALICE)):
        raw.add([{"role": "assistant", "content": HIS}], user_id="shop", metadata={"customer_id": "bob"})
    _, g = opening(subject_fields=FIELDS)

    assert reasons(g.forget("alice")) == reasons(g.forget("alice")) == {"unclaimed"}
    assert turns(raw) == [HERS, HIS]
    assert settle(g, "alice", [HERS]).complete
    assert (turns(raw), files_holding(tmp_path / "mem0", "Zebulon")) == ([HIS], [])


def test_two_customers_who_say_the_same_at_once_keep_their_own_turn(opening):
    (memory, g), raw = opening(subject_fields=FIELDS), opening()
    with paused_before_its_turns(raw, lambda: memory.add("Yes", **ALICE)):
        memory.add("Yes", user_id="shop", metadata={"customer_id": "bob"})
    memory.add([{"role": "assistant", "name": 7, "content": HERS}], **ALICE)

    assert reasons(g.forget("alice")) == {"unclaimed"}
    assert settle(g, "alice", ["Yes"]).complete
    assert turns(raw) == ["Yes"]


def test_a_turn_saved_beside_an_add_in_a_scope_waits_for_a_claim(opening):
    (memory, g), raw = opening(seal=False), opening()
    with paused_before_its_turns(raw, lambda: memory.add(HERS, user_id="shop", metadata={"org_id": "acme"})):
        memory.add(HIS, user_id="shop", metadata={"org_id": "rival"})

    assert reasons(g.forget("acme", scope="org_id")) == {"unclaimed"}
    assert settle(g, "acme", [HERS], scope="org_id").complete
    assert turns(raw) == [HIS]


def test_a_restriction_covers_what_a_call_under_way_infers(opening):
    (memory, g), raw = opening(subject_fields=FIELDS), opening()
    gate, model = Gate(), raw.llm
    raw.llm = SimpleNamespace(
        generate_response=lambda **call: (gate.wait(), model.generate_response(**call))[1]
    )
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(memory.add, CHAT, user_id="room")
        assert gate.reached.wait(10)
        g.restrict("alice", reason="Art. 18")
        gate.open()
        adding.result()
    g.ledger.flush()
    g.restrict("alice", reason="Art. 18")  # The same one. It returns once this process has asked again.

    assert texts(memory, "room") == []


@pytest.mark.parametrize("seal", [False, True])
def test_a_restriction_covers_calls_from_before_the_subject_fields(opening, seal):
    raw, prompts = opening(), []
    raw.add(CHAT, user_id="room")
    raw.add("Zebulon is due", **ALICE)
    memory, g = opening(subject_fields=FIELDS, seal=seal)
    if seal:
        g.seal()
    model = raw.llm
    raw.llm = SimpleNamespace(
        generate_response=lambda **call: (prompts.append(call), model.generate_response(**call))[1]
    )

    g.restrict("alice", reason="Art. 18")

    assert texts(memory, "room") == texts(memory, "shop") == []
    for user in ("room", "shop"):
        memory.add("I like tea", user_id=user)
    assert ("tea" in repr(prompts), "Zebulon" in repr(prompts)) == (True, False)
    g.unrestrict("alice")
    assert texts(memory, "room") == [HERS, "I like tea", HIS]
    assert reasons(g.forget("alice")) == {"awaits_review"}
    assert "Zebulon is due" not in g.export("shop").to_json()


def test_a_restricted_memory_of_an_agent_is_hidden_though_it_names_a_customer(opening):
    memory, g = opening(subject_fields=FIELDS)
    memory.add(CHAT[:1], agent_id="bot", metadata={"customer_id": "bob"})
    g.restrict("alice", reason="Art. 18")
    assert memory.get_all(filters={"agent_id": "bot"})["results"] == []


def test_a_scope_from_before_the_ledger_goes_with_a_restricted_persons_rows_and_she_stays_restricted(
    opening, tmp_path
):
    raw = opening()
    raw.add(HERS, user_id="alice", run_id="monday")
    raw.add("I like tea", user_id="alice")
    memory, g = opening(seal=False)
    g.restrict("alice", reason="Art. 18")

    assert g.forget("monday", scope="run_id").complete
    assert (files_holding(tmp_path / "mem0", "Zebulon"), turns(raw)) == ([], ["I like tea"])
    assert (texts(memory, "alice"), texts(raw, "alice")) == ([], ["I like tea"])
    assert g.forget("alice").complete
    g.readmit("alice")
    with pytest.raises(SubjectRestrictedError):
        memory.add("Back again", user_id="alice")
    assert g.unrestrict("alice")
    memory.add("Back again", user_id="alice")

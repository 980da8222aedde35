"""A state machine over real Mem0, sealed or not, for the requests beside a whole person's erasure.

Each memory has a word of its own, so the machine can follow it without asking Quietus: in the store's rows
and files, in what reads return, and in the prompts that the language model gets.
"""

import itertools
import logging
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from rig import machines
from rig.real_mem0 import open_mem0, workspace

from quietus.cli.offline import DIMENSIONS, EchoModel, WordHashes
from quietus.wrap import (
    LegalHoldError,
    MemoryChangedError,
    Review,
    SubjectForgottenError,
    SubjectRestrictedError,
    governor,
    wrap,
)

NAMES = {"ada": "Ada Quill", "bob": "Bob Stern"}
ROOM = "room"
RUNS = ["ada", "r2"]  # A session whose id is also a user's.
people, users, runs = map(st.sampled_from, ([*NAMES], [*NAMES, ROOM], RUNS))
targets = st.tuples(st.just("user_id"), users) | st.tuples(st.just("run_id"), runs)
picks = st.integers(0, 99)
counts = Counter()


class Embedder(WordHashes):
    dimensions = DIMENSIONS


class Listener(EchoModel):
    def __init__(self):
        self.prompts = []

    def generate_response(self, messages, **options):
        self.prompts.append(repr(messages))
        return super().generate_response(messages, **options)


@dataclass(eq=False)
class Memory:
    id: str
    word: str
    user: str
    run: str | None
    speaker: str | None
    is_inferred: bool
    names: str | None
    is_decided: bool = False

    @property
    def owners(self):
        """The users and the session whose memory it is. An inferred one may be any speaker's."""
        speaker = None if self.is_inferred else self.speaker
        return {("user_id", self.user), ("user_id", speaker), ("run_id", self.run)}


class Machine(RuleBasedStateMachine):
    def __init__(self, root, hides):
        super().__init__()
        self.stack, self.hides = ExitStack(), hides
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory(dir=root)))
        self.words = (f"zq{number}x" for number in itertools.count())
        self.live, self.erased_words, self.erased_ids = [], set(), set()
        self.holds, self.restricted, self.fenced = {}, set(), set()

    def teardown(self):
        self.stack.close()

    @initialize(seal=st.booleans(), said=st.lists(st.tuples(users, st.none() | runs, people), min_size=3))
    def begin(self, seal, said):
        counts["sequences, sealed" if seal else "sequences, unsealed"] += 1
        raw = open_mem0(self.folder / "mem0", "qdrant", Embedder())
        self.qdrant, self.history, self.is_sealed = raw.vector_store.client, raw.db.connection, seal
        self.history.execute("PRAGMA secure_delete = OFF")
        raw.llm = self.model = Listener()
        options = {"seal": seal, "subject_fields": ["actor_id"], "log_reads": True}
        self.client = wrap(raw, ledger=self.folder / "ledger", **options)
        self.governor = governor(self.client)
        for close in (raw.close, self.qdrant.close, self.governor.close):
            self.stack.callback(close)
        for number, (user, run, person) in enumerate(said[:6]):
            self.add(user, run, person, infer=bool(number % 2), names_them=number < 3)

    def pick(self, number):
        return self.live[number % len(self.live)]

    def is_held(self, memory):
        return not memory.owners.isdisjoint(self.holds.values())

    def is_restricted(self, memory):
        return not self.restricted.isdisjoint({*memory.owners, ("id", memory.id)})

    def stored(self):
        return {str(point.id): point.payload for point in self.qdrant.scroll("mem0", limit=1000)[0]}

    def text_of(self, memory):
        [found] = [each for each in self.governor.find_memories(memory.user) if each.memory_id == memory.id]
        return found.text

    @contextmanager
    def step(self, name, erases=(), rewrites=()):
        """Take a step, after which only the memories that it names may differ, and no held one."""
        counts[name] += 1
        before = self.stored()
        try:
            yield
        except LegalHoldError:
            counts["refused: held"] += 1
            assert self.holds, "refused under no hold"
        except SubjectForgottenError:
            counts["refused: fenced"] += 1
            assert self.fenced, "refused behind no fence"
        except SubjectRestrictedError:
            counts["refused: restricted"] += 1
            assert self.restricted, "refused under no restriction"
        after = self.stored()
        for memory in (each for each in self.live if each.id in before):
            if before[memory.id] != after.get(memory.id):
                assert not self.is_held(memory), f"{name} changed held data"
                assert memory in (rewrites if memory.id in after else erases), f"{name} changed unasked"
        self.live = [each for each in self.live if each.id in after]

    def judge(self, receipt, erased=(), old_words=()):
        counts[f"verdict: {receipt.verdict}"] += 1
        if receipt.verdict == "verified":
            self.erased_words.update(old_words, (each.word for each in erased))
            self.erased_ids.update(each.id for each in erased)
        else:
            waiting = (each for each in self.live if each.is_inferred and each.speaker)
            assert self.holds or any(waiting), f"not verified, for no reason: {receipt.downstream_error}"
        return receipt.verdict == "verified"

    @rule(user=users, run=st.none() | runs, person=people, infer=st.booleans(), names_them=st.booleans())
    def add(self, user, run, person, infer, names_them):
        """In the room, the person speaks. Anybody else may name them."""
        speaker, names = (person, None) if user == ROOM else (None, person if names_them else None)
        word, names = next(self.words), None if names == user else names
        message = {"role": "user", "content": f"Keeps {word}" + f" for {NAMES.get(names)}" * bool(names)}
        message |= {"name": speaker} if speaker else {}
        with self.step("add"):
            [row] = self.client.add([message], user_id=user, run_id=run, infer=infer)["results"]
            named = {("user_id", user), ("user_id", speaker), ("run_id", run)}
            assert named.isdisjoint(self.fenced), "a write passed a fence"
            assert named.isdisjoint(self.restricted), "a write passed a restriction"
            if self.hides:
                (self.folder / "mem0" / f"{row['id']}.cache").write_text(word)
            self.live.append(Memory(row["id"], word, user, run, speaker, infer, names))
        hidden = self.erased_words | {each.word for each in self.live if self.is_restricted(each)}
        while self.model.prompts:
            prompt = self.model.prompts.pop()
            assert not any(each in prompt for each in hidden), "erased or restricted words in a prompt"

    @rule(target_=targets, search=st.booleans())
    def read(self, target_, search):
        field, value = target_
        search &= field == "user_id" or not self.is_sealed  # There, a search cannot span several users.
        options = {"filters": {field: value}, "top_k": 100}
        with self.step("read"):
            answer = self.client.search("Keeps", **options) if search else self.client.get_all(**options)
        returned = {row["id"] for row in answer["results"]}
        there = [each for each in self.live if value == (each.user if field == "user_id" else each.run)]
        assert returned <= {each.id for each in there if not self.is_restricted(each)}, "read restricted data"
        # What a restricted speaker may have said can be left out too.
        due = [e for e in there if not (self.is_restricted(e) or ("user_id", e.speaker) in self.restricted)]
        assert search or returned >= {each.id for each in due}, "a read lacks unrestricted data"
        for memory in (each for each in there if each.id in returned):
            if ("user_id", memory.user) not in self.fenced:
                assert memory.id in self.governor.reads(memory.user)[-1].memory_ids, "a read was not logged"

    @rule(user=users)
    def restrict(self, user):
        with self.step("restrict"):
            self.governor.restrict(user, reason="Disputed")
            self.restricted.add(("user_id", user))

    @precondition(lambda self: self.live)
    @rule(number=picks)
    def restrict_one(self, number):
        memory = self.pick(number)
        with self.step("restrict one memory"):
            self.governor.restrict(memory.user, reason="Disputed", memory_id=memory.id)
            self.restricted.add(("id", memory.id))

    @precondition(lambda self: self.restricted)
    @rule()
    def unrestrict(self):
        with self.step("unrestrict"):
            for each in self.governor.restrictions():
                self.governor.unrestrict(each.subject_id, memory_id=each.memory_id)
            self.restricted.clear()

    @precondition(lambda self: self.live)
    @rule(number=picks, is_stale=st.booleans())
    def correct(self, number, is_stale):
        memory, word = self.pick(number), next(self.words)
        seen = "Something else" if is_stale else self.text_of(memory)
        with self.step("correct", rewrites=[] if is_stale else [memory]):
            try:
                receipt = self.governor.correct(memory.id, f"Keeps {word}", expected=seen)
            except MemoryChangedError:
                counts["refused: changed"] += 1
                assert is_stale, "a correction was refused though nothing had changed"
                return
            assert not is_stale, "a stale correction won"
            assert self.text_of(memory) == f"Keeps {word}"
            self.judge(receipt, old_words=[memory.word])
            memory.word, memory.names = word, None

    @precondition(lambda self: self.live)
    @rule(number=picks, most=st.integers(1, 3))
    def forget_some(self, number, most):
        user = self.pick(number).user
        chosen = [each for each in self.live if each.user == user][:most]
        with self.step("forget chosen memories", erases=chosen):
            self.judge(self.governor.forget_memories(user, [each.id for each in chosen]), chosen)

    @rule(person=people, action=st.sampled_from(["redact", "erase", "keep", None]))
    def review_mentions(self, person, action):
        terms, naming = [NAMES[person].upper()], [each for each in self.live if each.names == person]
        hits = self.governor.mentions(person, terms)
        assert {each.id for each in naming} <= {each.memory_id for each in hits}, "a mention was missed"
        decisions = {each.key: Review(action, "Needed") for each in hits if action}
        with self.step(
            f"review mentions: {action}", naming * (action == "erase"), naming * (action == "redact")
        ):
            receipt = self.governor.review_mentions(person, terms, decisions)
            counts[f"verdict of a review: {receipt.verdict}"] += 1
            if action == "erase" and receipt.verdict == "verified":
                self.judge(receipt, naming)
        left = [each for each in naming if each in self.live and NAMES[person] in self.text_of(each)]
        assert not left or action == "keep" or receipt.verdict != "verified", "false verified: a mention"
        for memory in (each for each in naming if each not in left):
            memory.names = None

    @rule(target_=targets)
    def forget(self, target_):
        scope, value = target_
        theirs = [each for each in self.live if target_ in each.owners]
        with self.step(f"forget by {scope}", erases=theirs):
            receipt = self.governor.forget(value, scope=scope)
            self.fenced.add(target_)
            if self.judge(receipt, theirs) and scope == "user_id":
                assert not self.undecided(value), "false verified: an inferred memory was not reviewed"

    def undecided(self, person):
        return [each for each in self.live if each.speaker == person and each.is_inferred > each.is_decided]

    @rule(person=people, erase=st.booleans())
    def review_inferred(self, person, erase):
        waiting, hits = self.undecided(person), self.governor.inferred(person)
        assert {each.id for each in waiting} <= {each.memory_id for each in hits}, "not sent to review"
        theirs = [each for each in self.live if ("user_id", person) in each.owners & self.fenced]
        decisions = {each.key: Review("erase" if erase else "keep", "Not theirs") for each in hits}
        with self.step("review inferred memories", erases=[*waiting * erase, *theirs]):
            for memory in () if erase else waiting:
                memory.is_decided = True
            self.judge(self.governor.review_inferred(person, decisions), waiting * erase)

    @precondition(lambda self: self.fenced)
    @rule()
    def readmit(self):
        with self.step("readmit"):
            while self.fenced:
                scope, value = self.fenced.pop()
                self.governor.readmit(value, scope=scope)

    @rule(target_=targets)
    def hold(self, target_):
        with self.step("hold"):
            scope, value = target_
            self.holds[self.governor.holds.add(value, scope=scope, reason="Litigation").id] = target_

    @precondition(lambda self: self.holds)
    @rule()
    def release(self):
        with self.step("release"):
            while self.holds:
                self.governor.holds.release(self.holds.popitem()[0])

    @invariant()
    def verified_stays_true_and_the_log_verifies(self):
        counts["states checked"] += 1
        versions = {key for (key,) in self.history.execute("SELECT memory_id FROM history")}
        assert self.erased_ids.isdisjoint({*self.stored(), *versions}), "false verified: a row remains"
        files = b"\n".join(path.read_bytes() for path in (self.folder / "mem0").rglob("*") if path.is_file())
        assert not any(word.encode() in files for word in self.erased_words), "false verified: bytes remain"
        assert self.hides or not self.is_sealed or b"Keeps zq" not in files, "words in a sealed store"
        assert not self.governor.ledger.verify().faults, "false alarm"


def main():
    options = machines.arguments(__doc__, runs=100)
    logging.disable()
    with workspace() as root:
        return machines.run(lambda: Machine(root, options.hide), options, counts)


if __name__ == "__main__":
    sys.exit(main())

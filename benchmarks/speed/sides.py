"""Quietus and its peers in this process, behind the same few calls, over a store that does nothing."""

import hashlib
import itertools
import sqlite3
import uuid
from datetime import UTC, datetime

import attestari
from attestari.crypto import EnvelopeCipher
from attestari.events import EpisodeIngested, FactAsserted, Scope
from attestari.store_sqlite import SQLiteEventStore
from attestari.wrap import Adapter
from attestari.wrap import wrap as attestari_wrap
from ompa.audit import AuditLog, generate_key, load_key

from quietus.wrap import governor, wrap

from .batching import BatchingLedger
from .run import require
from .sizes import ADDS_PER_SUBJECT

PLAIN = "Thanks, that was a helpful answer to my question."
FLOOR_ROW_BYTES = 300
_tools = itertools.count()


def with_a_fact():
    """Attestari extracts a new fact from each, and supersedes none: two entries an add, as in Quietus."""
    return f"I use Tool{next(_tools)} for my work, most days."


def subject(number):
    return f"user-{number}"


class NullStore:
    """Keeps nothing, but answers an add as Mem0 does, so that there is an object to index."""

    def add(self, text, user_id):
        return {"results": [{"id": str(uuid.uuid4()), "memory": text, "event": "ADD"}]}

    def search(self, query, user_id):
        return {"results": []}

    def get_all(self, user_id):
        return {"results": []}

    def delete_all(self, user_id):
        return {"message": "Memories deleted successfully!"}


class ListingStore(NullStore):
    """Keeps the ids of the subjects to be erased. A store that never shows a row earns only `unknown`."""

    def __init__(self, subjects):
        self._rows = {who: [] for who in subjects}

    def add(self, text, user_id):
        answer = super().add(text, user_id)
        if user_id in self._rows:
            self._rows[user_id].append({"id": answer["results"][0]["id"]})
        return answer

    def get_all(self, user_id):
        return {"results": list(self._rows.get(user_id, ()))}

    def delete_all(self, user_id):
        self._rows.pop(user_id, None)
        return super().delete_all(user_id)


class Side:
    def __init__(self, location):
        self.location = location

    def settle(self):
        """Finish what an add has left for later."""


class Quietus(Side):
    """`wrap()` with its defaults."""

    name = "Quietus"

    def __init__(self, location, store=None):
        super().__init__(location)
        self.memory = wrap(store or NullStore(), ledger=location, name="null")
        self.governor = governor(self.memory)

    @classmethod
    def filled(cls, folder, entries, to_erase=()):
        ledger, store = BatchingLedger(folder), ListingStore(to_erase)
        filler = cls(ledger, store)
        filler.add(subject(0))  # Registers the store, in a commit of its own.
        subjects = subjects_in(entries)
        ledger.in_batches(lambda n: filler.add(subject(n % subjects), with_a_fact()), range(1, entries // 2))
        filler.close()
        return cls(folder, store)

    def add(self, who, text=PLAIN):
        self.memory.add(text, user_id=who)

    def search(self, who):
        self.memory.search("city", user_id=who)

    def forget(self, who):
        receipt = self.memory.forget(who)
        require(receipt.complete and receipt.data_found, f"Quietus's erasure: {receipt.downstream_error}")

    def verify(self):
        result = self.governor.ledger.verify()
        require(result.ok and not result.unsettled_writes, "Quietus's ledger did not verify")
        return result.entries

    def settle(self):
        self.governor.ledger.flush()

    def entries(self):
        return int(self.governor.ledger.checkpoint().splitlines()[1])

    def adds(self):
        """Those whose outcome is recorded, with the object that they made."""
        entries = self.governor.ledger.entries()
        return sum(entry.type == "outcome" and len(entry.get("objects") or ()) == 1 for entry in entries)

    def close(self):
        self.governor.close()
        self.governor.ledger.liveness.leave()  # Or its lease is renewed until the process ends.
        self.governor.ledger.close()


def subjects_in(entries):
    return entries // 2 // ADDS_PER_SUBJECT


class Attestari(Side):
    """Its `wrap()` on its durable SQLite store, with a key: without one it neither shreds nor signs."""

    name = "Attestari"

    def __init__(self, folder):
        super().__init__(folder)
        self._store = SQLiteEventStore(folder / "attestari.db", EnvelopeCipher(uuid.uuid4().bytes * 2))
        ledger = attestari.Memory(store=self._store)
        self.memory = attestari_wrap(NullStore(), ledger=ledger, adapter=Adapter(verify="get_all"))

    @classmethod
    def filled(cls, folder, entries, *, facts):
        """With the events that its add appends. The add itself would take quadratic time."""
        side, adds = cls(folder), entries // 2 if facts else entries
        with side._store.write_lock():
            for number in range(adds):
                side._append(subject(number % (adds // ADDS_PER_SUBJECT)), with_a_fact() if facts else PLAIN)
        side.memory.is_forgotten(subject(0))  # Builds its projection, which no timed call should pay for.
        return side

    def _append(self, who, text):
        scope, episode = Scope(subject_id=who), str(uuid.uuid4())
        digest = hashlib.sha256(text.encode()).hexdigest()
        self._store.append(
            EpisodeIngested(episode_id=episode, content_hash=digest, payload=text, scope=scope)
        )
        for fact in self.memory.ledger.extractor.extract(text, scope):
            asserted = FactAsserted(
                fact_id=str(uuid.uuid4()),
                subject=fact.subject,
                predicate=fact.predicate,
                object=fact.object,
                source_episode_id=episode,
                valid_from=datetime.now(UTC),
                char_span=fact.char_span,
                scope=scope,
            )
            self._store.append(asserted)

    def add(self, who, text=PLAIN):
        self.memory.add(text, subject_id=who)

    def search(self, who):
        self.memory.search("city", subject_id=who)

    def forget(self, who):
        receipt = self.memory.forget(who)
        require(receipt.complete and receipt.certificate.episodes_deleted, "Attestari erased nothing")

    def verify(self, deep=False):
        report = self.memory.verify_audit(deep=deep)
        require(report.ok, "Attestari's ledger did not verify")
        return report.entries

    def entries(self):
        return len(self._store.audit_entries())

    def adds(self):
        return sum(isinstance(event, EpisodeIngested) for event in self._store.events())

    def close(self):
        self._store.close()


class Ompa(Side):
    """It wraps no store. This is its audit log alone, signed with Ed25519, given what a note's write logs."""

    name = "OMPA"

    def __init__(self, folder):
        super().__init__(folder)
        self._log = AuditLog(folder / "audit.sqlite3", signer=load_key(generate_key(folder / "audit.key")))
        self._store = NullStore()

    @classmethod
    def filled(cls, folder, entries):
        side = cls(folder)
        with side._log.transaction():
            for number in range(entries):
                side.add(subject(number % (entries // ADDS_PER_SUBJECT)))
        return side

    def add(self, who, text=PLAIN):
        digest = hashlib.sha256(text.encode()).hexdigest()
        self._log.append("note.write", {"path": who, "vault": "main", "sha256": digest, "bytes": len(text)})
        self._store.add(text, user_id=who)

    def verify(self):
        require(self._log.verify().ok, "OMPA's log did not verify")
        return len(self._log)

    def adds(self):
        return sum(entry.action == "note.write" for entry in self._log.entries())

    def close(self):
        self._log.close()


class Floor(Side):
    """The least that a durable record costs: one row, one fsynced commit."""

    name = "SQLite commit"

    def __init__(self, folder):
        super().__init__(folder)
        self._database = sqlite3.connect(folder / "floor.db", isolation_level=None)
        self._database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (body TEXT)"
        )

    def add(self, who, text=PLAIN):
        self._database.execute("INSERT INTO log VALUES (?)", ((who + text).ljust(FLOOR_ROW_BYTES),))

    def adds(self):
        return self._database.execute("SELECT count(*) FROM log").fetchone()[0]

    def close(self):
        self._database.close()


class WarmFloor(Floor):
    """Its write-ahead log has been round once, so that an fsync no longer has a growing file to record."""

    name = "SQLite commit, warm"

    def __init__(self, folder):
        super().__init__(folder)
        self._database.executescript(
            "CREATE TABLE filler AS SELECT zeroblob(5000000); PRAGMA wal_checkpoint(RESTART)"
        )


def require_adds(side, expected):
    require((found := side.adds()) == expected, f"{side.name} recorded {found} of {expected} adds")
    return found

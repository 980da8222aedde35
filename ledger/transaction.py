"""The log as one transaction sees it: a `View` reads, a `Transaction` also appends.

Appending is the only way to change a fact, an unsettled write or the subject index, so
those tables cannot drift from the entries.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from .errors import LedgerUnavailableError
from .schema import SCHEMA_WITH_RESTRICTIONS, Sql, marks
from .tlog.checkpoint import Checkpoint
from .tlog.entry import ENTRY_VERSION, Entry, canonical, mentioned, require_canonical, timestamp
from .tlog.note import Signer
from .tlog.proof import Proof
from .tlog.tree import HASH_SIZE, Frontier, inclusion_proof, is_included, leaf_hash
from .vault.vault import Vault

BODY = "CAST(body AS BLOB)"
SIGNING_KEY = "key/signing"
_SUBJECTS_AT_ONCE = 1000


def damaged(what: str) -> LedgerUnavailableError:
    return LedgerUnavailableError(f"the ledger is damaged ({what}): run `quietus verify`")


def _is_ignored_by_older_releases(entry_type: str, fields: dict[str, Any]) -> bool:
    """Whether an entry is a restriction, subject fields, the two-person rule, or a scope's hold or fence."""
    return (
        entry_type in ("restriction", "subject_fields", "approval_rule")
        or (entry_type == "hold" and fields.keys() >= {"subjects", "tag"})
        or (entry_type == "fence" and "people" in fields)
    )


class View:
    def __init__(self, sql: Sql, vault: Vault) -> None:
        self.sql = sql
        self.vault = vault
        self.known_facts: dict[str, tuple[int, bytes] | None] = {}
        """Prefetched: the index and the body of the entry that set each fact."""
        self.known_unsettled: set[int] = set()

    def size(self) -> int:
        return int(self.sql.execute("SELECT coalesce(max(idx), -1) + 1 FROM entries").fetchone()[0])

    def checkpoint(self) -> str:
        row = self.sql.execute("SELECT checkpoint FROM head").fetchone()
        return str(row[0]) if row else ""

    def entries(self, start: int, limit: int) -> list[Entry]:
        return self._select("entries WHERE idx >= ? ORDER BY idx LIMIT ?", start, limit)

    def bodies(self, start: int, end: int, limit: int) -> list[tuple[int, bytes]]:
        """Return the index and the stored bytes of up to `limit` entries, from `start` to before `end`."""
        query = f"SELECT idx, {BODY} FROM entries WHERE idx >= ? AND idx < ? ORDER BY idx LIMIT ?"
        return self.sql.execute(query, (start, end, limit)).fetchall()

    def fact(self, name: str) -> Entry | None:
        """Return the entry that set this fact, or None if it was never set or has been cleared."""
        if "\0" in name:  # A caller's id may hold one. No fact does, and PostgreSQL refuses it.
            return None
        if name in self.known_facts:
            row = self.known_facts[name]
            return Entry.parse(*row) if row else None
        found = self._select("standing JOIN entries USING (idx) WHERE name = ?", name)
        return found[0] if found else None

    def facts_under(self, prefix: str) -> list[Entry]:
        """Return the entries that set the facts named `prefix/...`, oldest first."""
        names = "SELECT idx FROM standing WHERE name >= ? AND name < ?"
        return self._select(f"entries WHERE idx IN ({names}) ORDER BY idx", f"{prefix}/", f"{prefix}0")

    def facts_since(self, prefix: str, start: int) -> list[Entry]:
        """Return those of `facts_under` from the index `start` on."""
        names = "SELECT idx FROM standing WHERE name >= ? AND name < ? AND idx >= ?"
        return self._select(f"entries WHERE idx IN ({names}) ORDER BY idx", f"{prefix}/", f"{prefix}0", start)

    def mentioned_since(self, subjects: Sequence[str], start: int) -> set[str]:
        """Return those of the subjects that an entry from `start` on is indexed under."""
        found: set[str] = set()
        for at in range(0, len(subjects), _SUBJECTS_AT_ONCE):
            some = subjects[at : at + _SUBJECTS_AT_ONCE]
            query = f"SELECT DISTINCT subject FROM mentions WHERE subject IN ({marks(some)}) AND idx >= ?"
            found.update(row[0] for row in self.sql.execute(query, (*some, start)).fetchall())
        return found

    def unsettled(self) -> list[Entry]:
        return self._select("entries WHERE idx IN (SELECT idx FROM unsettled) ORDER BY idx")

    def is_unsettled(self, index: int) -> bool:
        if index in self.known_unsettled:
            return True
        return bool(self.sql.execute("SELECT 1 FROM unsettled WHERE idx = ?", (index,)).fetchone())

    def trail(self, subjects: Sequence[str], start: int = 0) -> list[Entry]:
        """Return the entries from `start` on that name one of these subjects or derive from it."""
        if len(subjects) > _SUBJECTS_AT_ONCE:
            parts = (
                subjects[at : at + _SUBJECTS_AT_ONCE] for at in range(0, len(subjects), _SUBJECTS_AT_ONCE)
            )
            found = {entry.index: entry for some in parts for entry in self.trail(some, start)}
            return [found[index] for index in sorted(found)]
        indexes = f"SELECT idx FROM mentions WHERE subject IN ({marks(subjects)}) AND idx >= ?"
        return self._select(f"entries WHERE idx IN ({indexes}) ORDER BY idx", *subjects, start)

    def latest(self, subject: str, limit: int) -> list[Entry]:
        """Return the last `limit` entries that name the subject, oldest first."""
        indexes = "SELECT idx FROM mentions WHERE subject = ? ORDER BY idx DESC LIMIT ?"
        return self._select(f"entries WHERE idx IN ({indexes}) ORDER BY idx", subject, limit)

    def news(self, start: int, prefix: str) -> list[Entry]:
        """Return the entries from `start` on that are certified, or that set a fact named `prefix/...`."""
        indexes = (
            "SELECT idx FROM checkpoints WHERE idx >= ? "
            "UNION SELECT idx FROM standing WHERE name >= ? AND name < ? AND idx >= ?"
        )
        source = f"entries WHERE idx IN ({indexes}) ORDER BY idx"
        return self._select(source, start, f"{prefix}/", f"{prefix}0", start)

    def certified(self, before: int, limit: int, start: int = 0) -> list[Entry]:
        """Return the last `limit` certified entries from `start` to before an index, newest first."""
        indexes = "SELECT idx FROM checkpoints WHERE idx >= ? AND idx < ? ORDER BY idx DESC LIMIT ?"
        return self._select(f"entries WHERE idx IN ({indexes}) ORDER BY idx DESC", start, before, limit)

    def source_objects(self, subjects: Sequence[str]) -> set[str]:
        """Return the references of these subjects' objects that some entry `derives_from`."""
        query = (
            "SELECT DISTINCT objects.object FROM objects JOIN mentions ON mentions.subject = objects.object "
            f"WHERE objects.subject IN ({marks(subjects)})"
        )
        return {row[0] for row in self.sql.execute(query, subjects).fetchall()}

    def proof(self, index: int) -> Proof:
        """Return the proof of a certified entry. It is the same every time."""
        query = f"SELECT {BODY}, checkpoint FROM entries JOIN checkpoints USING (idx) WHERE idx = ?"
        row = self.sql.execute(query, (index,)).fetchone()
        if not row:
            raise damaged(f"entry {index} has lost its checkpoint")
        return Proof(row[0], index, tuple(inclusion_proof(index, index + 1, self.node)), str(row[1]))

    def rotations(self, before: int | None = None) -> list[Proof]:
        """Return the proofs of the signing key's rotations, oldest first."""
        indexes = (entry.index for entry in self.facts_under("rotation"))
        return [self.proof(index) for index in indexes if before is None or index < before]

    def node(self, level: int, position: int) -> bytes:
        last_leaf = ((position + 1) << level) - 1
        row = self.sql.execute(
            "SELECT CAST(hashes AS BLOB) FROM entries WHERE idx = ?", (last_leaf,)
        ).fetchone()
        if not row:
            raise damaged(f"entry {last_leaf} is missing")
        return bytes(row[0][level * HASH_SIZE : (level + 1) * HASH_SIZE])

    def _select(self, source: str, *parameters: object) -> list[Entry]:
        rows = self.sql.execute(f"SELECT idx, {BODY} FROM {source}", parameters).fetchall()
        return [Entry.parse(*row) for row in rows]


Reader = Callable[[], AbstractContextManager[View]]


class Transaction(View):
    def __init__(self, view: View, frontier: Frontier, signer: Signer) -> None:
        super().__init__(view.sql, view.vault)
        self.known_facts, self.known_unsettled = view.known_facts, view.known_unsettled
        self.frontier = frontier
        self.signer = signer
        self._signed: tuple[tuple[int, Signer], str] | None = None

    def append(self, entry_type: str, /, **fields: Any) -> Entry:
        require_canonical(fields)
        fields.update(v=ENTRY_VERSION, type=entry_type, at=timestamp())
        index, body, execute = self.frontier.size, canonical(fields), self.sql.execute
        execute("INSERT INTO entries VALUES (?, ?, ?)", (index, body, self.frontier.append(leaf_hash(body))))
        for subject in mentioned(fields):
            execute("INSERT INTO mentions VALUES (?, ?)", (subject, index))
        for name in fields.get("clears", ()):
            execute("DELETE FROM standing WHERE name = ?", (name,))
            self.known_facts.pop(name, None)
        for name in fields.get("sets", ()):
            execute(
                "INSERT INTO standing VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET idx = excluded.idx",
                (name, index),
            )
            self.known_facts.pop(name, None)
        if entry_type == "write":
            execute("INSERT INTO unsettled VALUES (?)", (index,))
        elif _is_ignored_by_older_releases(entry_type, fields):
            self.require_schema(SCHEMA_WITH_RESTRICTIONS)
        if "settles" in fields:
            self.known_unsettled.discard(fields["settles"])
            execute("DELETE FROM unsettled WHERE idx = ?", (fields["settles"],))
        return Entry(index, fields)

    def certify(self, entry_type: str, /, **fields: Any) -> Proof:
        """Append an entry and store its checkpoint, so that its proof can be checked outside the ledger."""
        entry = self.append(entry_type, **fields)
        self.sql.execute("INSERT INTO checkpoints VALUES (?, ?)", (entry.index, self.sign()))
        proof, tree = self.proof(entry.index), self.frontier
        if not is_included(leaf_hash(proof.body), proof.index, tree.size, proof.path, tree.root()):
            raise damaged("its tree does not match its checkpoint")
        return proof

    def require_schema(self, version: int) -> None:
        """Raise the ledger's version, so that no release which reads only earlier ones can open it."""
        if self.sql.execute("SELECT version FROM ledger").fetchone()[0] < version:
            self.sql.execute("UPDATE ledger SET version = ?", (version,))

    def hand_over(self, successor: Signer) -> None:
        """Rotate the signing key.

        Both keys sign the rotation's entry, and only the new key signs after it.
        """
        facts = [SIGNING_KEY, f"rotation/{self.frontier.size}"]
        entry = self.append("key_rotation", previous=str(self.signer.key), key=str(successor.key), sets=facts)
        self.sql.execute(
            "INSERT INTO checkpoints VALUES (?, ?)", (entry.index, successor.countersign(self.sign()))
        )
        self.signer = successor

    def sign(self) -> str:
        tree, signer = self.frontier, self.signer
        if not self._signed or self._signed[0] != (tree.size, signer):
            self._signed = (
                (tree.size, signer),
                Checkpoint(signer.key.name, tree.size, tree.root()).sign(signer),
            )
        return self._signed[1]

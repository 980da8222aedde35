"""Files that wait in the ledger between an upload and its import, where any worker can read them.

Each is sealed under a key of its own. The key is destroyed when the file is imported or discarded, or else
by the first `sweep` after an hour. From then on the file is never handed out, swept or not.
"""

import base64
import secrets
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ....ledger import Ledger
from ....ledger.transaction import Transaction, View
from ...actor import actor_fields
from ...log.entries import LogEntry, read_fact, read_facts
from .mapping import ListMapping

LIFETIME = timedelta(hours=1)


@dataclass(frozen=True)
class Upload:
    filename: str
    data: bytes
    mapping: ListMapping


class Uploads:
    def __init__(self, ledger: Ledger, lifetime: timedelta = LIFETIME) -> None:
        self._ledger, self._lifetime = ledger, lifetime

    def add(self, filename: str, data: bytes) -> str:
        """Keep a file, and return the key to ask for it by."""
        self.sweep()
        key, by = self._ledger.lookup.reference("upload", secrets.token_hex(16)), actor_fields()
        packed = base64.b64encode(zlib.compress(data, 1)).decode()

        def work(transaction: Transaction) -> None:
            transaction.vault.put_sealed(key, "file", [filename, packed])
            transaction.append("upload", sets=[f"upload/{key}"], **by)

        self._ledger.commit(work)
        return key

    def draft(self, key: str, mapping: ListMapping) -> str:
        """Keep a mapping beside the file, and return its name. What a name stands for never changes."""
        name = self._ledger.lookup.reference("draft", mapping.model_dump_json())

        def work(transaction: Transaction) -> None:
            if transaction.vault.has_sealed(key, "file"):
                transaction.vault.put_sealed(key, f"draft/{name}", mapping.model_dump())

        self._ledger.commit(work)
        return name

    def get(self, key: str, draft: str) -> Upload | None:
        """Return the file with one of its mappings, or None if it no longer waits."""
        with self._ledger.read() as view:
            if not (entry := read_fact(view, f"upload/{key}", LogEntry)) or self._expired(entry):
                return None
            file, mapping = view.vault.get_sealed(key, "file"), view.vault.get_sealed(key, f"draft/{draft}")
        if not file or not mapping:
            return None
        return Upload(
            file[0], zlib.decompress(base64.b64decode(file[1])), ListMapping.model_validate(mapping)
        )

    def finish(self, key: str, outcome: str) -> str:
        """Destroy the file, and keep a sentence on what became of it. Return the first such sentence."""

        def work(transaction: Transaction) -> str:
            if not transaction.vault.has_sealed(key, "file"):
                return _outcome(transaction, key) or outcome
            transaction.vault.shred_locator(key)
            transaction.vault.put_sealed(key, "outcome", outcome)
            return outcome

        return self._ledger.commit(work)

    def outcome(self, key: str) -> str | None:
        with self._ledger.read() as view:
            return _outcome(view, key)

    def sweep(self) -> None:
        """Destroy what is left of the uploads whose time is up."""
        with self._ledger.read() as view:
            facts = [entry.sets[0] for entry in read_facts(view, "upload", LogEntry) if self._expired(entry)]

        def work(transaction: Transaction) -> None:
            for fact in facts:
                transaction.vault.shred_locator(fact.removeprefix("upload/"))
            transaction.append("upload_end", clears=facts)

        if facts:
            self._ledger.commit(work)

    def _expired(self, entry: LogEntry) -> bool:
        return datetime.now(UTC) - entry.time >= self._lifetime


def _outcome(view: View, key: str) -> str | None:
    outcome: str | None = view.vault.get_sealed(key, "outcome")
    return outcome

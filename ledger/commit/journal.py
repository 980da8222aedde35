"""The journal: a second copy, kept apart, of all that a restore must not undo.

The log says that there is a journal and where, so every process writes it, configured or not. A
record is durable before its transaction commits or destroys a key, and a transaction that cannot
write its record fails. Ordinary writes have no record, but for the making of a sealing key.

A record's steps hold ids. They are sealed under the root key, so retiring that key ends them
together with the backups that need them.
"""

import logging
import os
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from ..errors import LedgerUnavailableError
from ..keys.crypto import LookupKey, seal, unseal
from ..tlog.entry import Entry, timestamp
from ..tlog.note import from_base64, to_base64
from ..transaction import Reader, Transaction, View
from ..vault.vault import Vault
from ..verify.faults import Fault, Verification
from .journal_file import Contents, JournalFile

PATH, MARK = "journal/path", "journal/mark"
_JOURNALED = frozenset(
    {"fence", "readmission", "abandonment", "inventory", "receipt", "alert", "watch_end", "instance"}
    | {"hold", "release", "grant", "revocation", "request", "list", "request_expiry"}
    | {"key_rotation", "root_rotation", "restore", "journal"}
    | {"seal", "seal_key", "seal_key_end", "restriction", "restriction_end"}
    | {"subject_fields", "filed_rows", "inferred_review", "fides"}
    | {"approval_rule", "approval_request", "approval", "approval_end"}
)
VAULT_STEPS: Mapping[str, Callable[..., None]] = {
    "keep": Vault.put_sealed,
    "drop": Vault.drop,
    "erase_content": Vault.erase_content,
    "shred_content": Vault.shred_content,
    "shred_locator": Vault.shred_locator,
}
"""The method that replays each step. Journals on disk hold these names, so they never change."""
_FORKS = ("rolled_back", "forked")

logger = logging.getLogger("quietus")


class JournaledVault(Vault):
    """A vault that records the current job's changes as steps: a name in `VAULT_STEPS`, and its arguments."""

    steps: list[tuple[Any, ...]]
    must_journal = False

    def put_sealed(self, subject: str, name: str, value: Any) -> None:
        super().put_sealed(subject, name, value)
        self.steps.append(("keep", subject, name, value))

    def drop(self, subject: str, name: str) -> None:
        super().drop(subject, name)
        self.steps.append(("drop", subject, name))

    def erase_content(self, subject: str, name: str) -> None:
        super().erase_content(subject, name)
        self.steps.append(("erase_content", subject, name))
        self.must_journal = True

    def shred_content(self, subject: str) -> None:
        super().shred_content(subject)
        self.steps.append(("shred_content", subject))
        self.must_journal = True

    def shred_locator(self, subject: str) -> None:
        super().shred_locator(subject)
        self.steps.append(("shred_locator", subject))
        self.must_journal = True


class JournaledTransaction(Transaction):
    vault: JournaledVault

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.vault.steps = []
        self.steps: list[tuple[Any, ...]] = []
        """The steps of the finished jobs that the journal must record."""
        self.starts_journal = False
        self.caught_up_to: str | None = None

    def append(self, entry_type: str, /, **fields: Any) -> Entry:
        entry = super().append(entry_type, **fields)
        if entry_type in _JOURNALED:
            self.vault.steps.append(("entry", entry.index, entry.fields))
            self.vault.must_journal = True
        return entry

    def end_job(self) -> None:
        if self.vault.must_journal:
            self.steps += self.vault.steps
        self.discard_steps()

    def discard_steps(self) -> None:
        self.vault.steps, self.vault.must_journal = [], False


class Journal:
    def __init__(self, lookup: LookupKey, local_path: Path | None) -> None:
        self._key = lookup.digest("journal", "")
        self.local_path = local_path
        """This host's path to the journal, if it differs from the path in the log."""
        self.checked = False

    def path(self, view: View) -> Path | None:
        """Return the journal's path, or None if the ledger keeps no journal."""
        if not (entry := view.fact(PATH)):
            return None
        return self.local_path or Path(os.fsdecode(unseal(self._key, from_base64(entry["path"]), PATH)))

    def record_path(self, transaction: Transaction, path: Path) -> None:
        sealed = to_base64(seal(self._key, os.fsencode(path), PATH))
        transaction.append("journal", path=sealed, sets=[PATH])

    def read(self, path: Path) -> Contents:
        with JournalFile.open(path, self._key) as file:
            return file.read()

    def record(self, transaction: JournaledTransaction) -> tuple[Path, str] | None:
        """Write the transaction's steps to the journal, and return the file's path and the record's id.

        It is the last step before signing. A process's first commit also checks that the log is not
        behind the journal.
        """
        if self.checked and not transaction.steps:
            return None
        if not (path := self.path(transaction)):
            self.checked = True
            return None
        if not transaction.steps:
            self._check(transaction, path)
            return None
        with JournalFile.open(path, self._key, create=transaction.starts_journal) as file:
            name, contents = self._since_mark(transaction, file)
            if name not in contents.records if name else contents.unreadable and not contents.records:
                raise LedgerUnavailableError(
                    f"{path} is not this ledger's journal, or is an old copy of it. Name the right file, "
                    "or a new one for `quietus backup --new-journal`"
                )
            _refuse_if_behind(contents, name, path)
            record, steps = secrets.token_hex(12), orjson.dumps(transaction.steps)
            transaction.append("journal_mark", record=record, offset=file.end(), sets=[MARK])
            sealed = to_base64(transaction.vault.slots.root_in_use().wrap(steps, record))
            note = transaction.sign()
            file.append({"id": record, "after": name, "at": timestamp(), "checkpoint": note, "steps": sealed})
        self.checked = True
        return path, record

    def confirm(self, path: Path, record: str) -> None:
        """Mark a record as committed, so that one lost in a restore differs from one whose commit failed."""
        with suppress(LedgerUnavailableError), JournalFile.open(path, self._key) as file:
            file.append({"committed": record})

    def _check(self, transaction: JournaledTransaction, path: Path) -> None:
        try:
            with JournalFile.open(path, self._key) as file:
                name, contents = self._since_mark(transaction, file)
        except LedgerUnavailableError as error:
            logger.warning("Quietus will refuse erasures, holds and new stores, since %s", error)
        else:
            if name in contents.records:
                _refuse_if_behind(contents, name, path)
        self.checked = True

    def _since_mark(
        self, transaction: JournaledTransaction, file: JournalFile
    ) -> tuple[str | None, Contents]:
        if transaction.caught_up_to or not (mark := transaction.fact(MARK)):
            return transaction.caught_up_to, file.read()
        contents = file.read(mark["offset"])
        return mark["record"], contents if mark["record"] in contents.records else file.read()


def explain_restores(result: Verification, read: Reader) -> Verification:
    """Add to each rollback or fork fault the recorded restore that may explain it. The fault remains."""
    if not any(fault.kind in _FORKS for fault in result.faults):
        return result
    with read() as view:
        restores = view.facts_under("restore")

    def named(fault: Fault) -> Fault:
        for entry in reversed(restores):
            if fault.kind in _FORKS and (fault.entry or 0) >= entry["size"]:
                cause = f"entry {entry.index} records a restore, at {entry['at']}, to {entry['size']} entries"
                return replace(fault, detail=f"{fault.detail}; {cause}")
        return fault

    return replace(result, faults=tuple(map(named, result.faults)))


def _refuse_if_behind(contents: Contents, mark: str | None, path: Path) -> None:
    if contents.is_ahead_of(mark):
        raise LedgerUnavailableError(
            f"the journal at {path} has records that this ledger lacks: the ledger is an old copy. "
            "If it is the one to go on with, run `quietus restore --replay-only`"
        )

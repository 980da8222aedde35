"""Starting a journal, and replaying one onto a ledger that was put back, by whatever means.

A replay is one transaction, which ends with the `restore` entry. The log's mark then says that it
has every record, so a second replay finds nothing to do.
"""

import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from ...ledger import Ledger, LedgerUnavailableError, NotGenuineError, QuietusError
from ...ledger.admin.rotation import change_root, rewrap
from ...ledger.commit.journal import MARK, PATH, VAULT_STEPS, JournaledTransaction
from ...ledger.commit.journal_file import Contents, Record
from ...ledger.schema import SCHEMA_WITH_SEALS
from ...ledger.tlog.checkpoint import Checkpoint
from ...ledger.tlog.entry import Entry
from ...ledger.tlog.note import from_base64
from ...ledger.transaction import Transaction, View
from ..actor import actor_fields
from ..errors import InvalidInputError
from ..log.reports import Kind, Verdict
from ..log.seals import seals
from ..state.fence import presume_lost_writes
from .lost_keys import count_lost, in_words

WITHOUT_JOURNAL = (
    "erased people could write again, their keys would come back, later holds would be lifted "
    "and revoked tokens would work"
)


@dataclass(frozen=True)
class Restored:
    entry: int
    """The index of the `restore` entry."""
    replayed: int
    journal: str
    """`whole`, `partial` or `none`."""
    backup: str
    lost: str | None
    dark_subjects: int | None = 0
    """How many subjects' sealing keys were lost. None if some may have been, and nothing says how many."""

    @classmethod
    def of(cls, entry: Entry) -> "Restored":
        dark = entry.get("dark_subjects", 0)
        return cls(entry.index, entry["records"], entry["journal"], entry["backup"], entry["lost"], dark)


def keep_journal(ledger: Ledger, path: Path, *, anew: bool = False) -> None:
    """Start a journal at the path. If the ledger already has one, this process uses the path to find it."""
    path = path.resolve()
    if isinstance(ledger.location, Path) and path.is_relative_to(ledger.location):
        raise InvalidInputError("the journal must be kept apart from the ledger's folder: name another file")
    ledger.journal.local_path = path

    def start(transaction: Transaction) -> None:
        assert isinstance(transaction, JournaledTransaction)
        if transaction.fact(PATH):
            if not anew:
                return
            transaction.append("journal_end", clears=[PATH, MARK])
        transaction.starts_journal = True
        ledger.journal.record_path(transaction, path)

    with ledger.read() as view:
        started = view.fact(PATH)
    if anew or not started:
        ledger.commit(start)


def replay(
    ledger: Ledger,
    path: Path | None = None,
    *,
    accept_loss: bool = False,
    seen: Sequence[str] | None = None,
    live_keys: Collection[str] | None = None,
) -> Restored:
    """Redo the journal's records that the log lacks, and record the restore.

    A caller that has just put a backup in place passes `seen`: the checkpoints of the ledger that it
    replaced. `live_keys` are the ids of that ledger's sealing keys, if it could be read.
    """
    if path:
        ledger.journal.local_path = path.resolve()
    by = actor_fields()

    def work(transaction: Transaction) -> Entry:
        assert isinstance(transaction, JournaledTransaction)
        source = ledger.journal.local_path or ledger.journal.path(transaction)
        contents, records, problem = _pending(ledger, transaction, source)
        dark: dict[str, int | None] = {}
        if problem and live_keys:
            dark["dark_subjects"] = count_lost(transaction, live_keys, _steps(ledger, records))
        elif problem and live_keys is None and seals(transaction):
            dark["dark_subjects"] = None
        if problem and not accept_loss:
            loss = "".join(f"{in_words(each)}. " for each in dark.values())
            raise QuietusError(
                f"{problem}. Without it {WITHOUT_JOURNAL}. {loss}"
                "Name it with --journal, or pass --accept-loss"
            )
        if not records and seen is None and (done := _just_restored(transaction)):
            return done
        size, backup = transaction.frontier.size, transaction.checkpoint()
        lost = _latest(ledger, size, [*(seen or ()), *(record["checkpoint"] for record in records[-1:])])
        for step in _steps(ledger, records):
            _redo(ledger, transaction, step)
        transaction.discard_steps()
        if source and (records or not problem):
            transaction.caught_up_to = next(reversed(contents.records))
            ledger.journal.record_path(transaction, source)
        elif transaction.fact(PATH):
            transaction.append("journal_end", clears=[PATH, MARK])
        return transaction.append(
            "restore",
            size=size,
            backup=backup,
            lost=lost,
            records=len(records),
            journal="whole" if not problem else "partial" if records else "none",
            accepted_loss=bool(problem),
            sets=[f"restore/{secrets.token_hex(8)}"],
            **dark,
            **by,
        )

    ledger.key_set.reload()
    entry = ledger.commit(work)
    rewrap(ledger)
    return Restored.of(entry)


def _pending(ledger: Ledger, view: View, path: Path | None) -> tuple[Contents, list[Record], str | None]:
    """Return the journal's contents, the records that the log lacks, and why some may be missing."""
    if not path:
        return Contents(), [], "this ledger kept no journal when it was backed up"
    if not path.is_file():
        return Contents(), [], f"there is no journal at {path}"
    contents, mark = ledger.journal.read(path), view.fact(MARK)
    if mark and mark["record"] in contents.records:
        records, whole = contents.after(mark["record"])
        if whole:
            return contents, records, None
        every = list(contents.records.values())
        later = every[every.index(contents.records[mark["record"]]) + 1 :]
        return contents, later, f"the journal at {path} has lost or altered lines"
    ended = max((entry["at"] for entry in view.entries(view.size() - 1, 1)), default="")
    later = [record for record in contents.records.values() if record["at"] >= ended]
    return contents, later, f"the journal at {path} began after this backup, or is not its journal"


def _steps(ledger: Ledger, records: Sequence[Record]) -> Iterator[list[Any]]:
    for record in records:
        sealed = from_base64(record["steps"])
        yield from orjson.loads(ledger.key_set.root_of(sealed).unwrap(sealed, record["id"]))


def _just_restored(view: View) -> Entry | None:
    last = [each for each in view.entries(view.size() - 2, 2) if each.type != "journal_mark"][-1:]
    return last[0] if last and last[0].type == "restore" else None


def _latest(ledger: Ledger, size: int, notes: Sequence[str]) -> str | None:
    found = {}
    for note in notes:
        with suppress(NotGenuineError):
            found[Checkpoint.open(note, ledger.key_set.public).size] = note
    return found[max(found)] if max(found, default=0) > size else None


def _redo(ledger: Ledger, transaction: Transaction, step: list[Any]) -> None:
    match step:
        case ["entry", _, {"type": "journal"}]:
            pass
        case ["entry", _, {"type": "key_rotation", "key": key}]:
            transaction.hand_over(ledger.key_set.signer(key, ""))
        case ["entry", _, {"type": "root_rotation", "key": key}]:
            change_root(transaction, ledger.key_set.root_of(bytes.fromhex(key)))
        case ["entry", index, fields]:
            _append_again(transaction, index, fields)
        case [str(name), *arguments] if name in VAULT_STEPS:
            VAULT_STEPS[name](transaction.vault, *arguments)
        case _:
            raise LedgerUnavailableError("the journal was written by a newer Quietus: upgrade it")


def _append_again(transaction: Transaction, index: int, first: dict[str, Any]) -> None:
    fields = {"replays": {"index": index, "at": first["at"]}, **first}
    if first["type"] == "seal":
        transaction.require_schema(SCHEMA_WITH_SEALS)
    if first["type"] != "receipt":
        transaction.append(first["type"], **fields)
        return
    if first["of"] == Kind.ERASURE:
        unclear = [each["instance"] for each in first["stores"] if each["verdict"] != Verdict.VERIFIED]
        presume_lost_writes(transaction, first["subjects"], unclear)
    if "deletes" in fields:
        fields["deletes"] = []  # Those indexes are other entries' now.
    if "correction" in fields:
        fields["correction"] = {**fields["correction"], "write": None}
    transaction.certify("receipt", **fields)

"""The ledger's own copies of what was written, under `keep_content`. Provenance and exports show them.

The log commits to each, so one can be erased but never redacted.
"""

from collections.abc import Iterator
from typing import Any

import orjson

from ...adapters.rights.scanning import RowKind, TextRow
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import Transaction, View
from ..errors import LegalHoldError
from ..log.entries import WriteEntry, parse_as, read_entry
from ..state.holds import holds_on
from ..state.kept_content import body_name, text_name
from ..state.subject_log import SubjectLog
from ..stores.governed import GovernedStore, known_objects
from ..subjects import SubjectRef

KEPT = "kept_content"
_PAGE = 5000
_IDS = ("user_id", "agent_id", "app_id", "run_id", "memory_id")


def owners_of_copies(governed: GovernedStore) -> list[SubjectRef]:
    """Return the subjects of the writes to this store whose bodies were kept."""
    owners, ledger = dict[SubjectRef, None](), governed.ledger
    with ledger.read() as view:
        end = view.size()
    for start in range(0, end, _PAGE):
        with ledger.read() as view:
            page = view.bodies(start, end, _PAGE)
        entries = (Entry.parse(index, body) for index, body in page if b'"kept":true' in body)
        writes = (parse_as(each, WriteEntry) for each in entries if each.type == "write")
        owners.update((each.subjects[0], None) for each in writes if each.place == governed.place)
    return list(owners)


def copies_of(view: View, governed: GovernedStore, owner: SubjectRef) -> Iterator[TextRow]:
    """Yield each kept body and text. One that made or changed a memory counts as a version of that."""
    known, subject = known_objects(view, owner, governed.place), view.vault.get_sealed(owner, "id")
    for index, write in SubjectLog.read(view, [owner]).writes.items():
        if not (write.intent.kept and write.intent.place == governed.place):
            continue
        made = {
            e: known[e] for e in write.objects if e in known and known[e].kind in governed.store.memory_kinds
        }
        names = {body_name(index): [*made.values()], **{text_name(index, e): [made[e]] for e in made}}
        for name, memories in names.items():
            if (plain := view.vault.get_content(owner, name)) is None:
                continue
            fields = _fields(plain, is_body=name == body_name(index))
            yield TextRow(
                RowKind.VERSION if memories else RowKind.OTHER,
                KEPT,
                name,
                subject,
                {},
                fields,
                [each.id for each in memories],
                object_kind=memories[0].kind if memories else "memory",
                can_change=True,
            )


def erase_copy(row: TextRow, transaction: Transaction) -> LegalHoldError | None:
    """Erase the copy, or return the refusal of a hold."""
    write = read_entry(transaction, int(row.id.split("/")[1]), WriteEntry)
    memories = {transaction.vault.reference(row.object_kind, each) for each in row.memory_ids}
    if holds_on(transaction, write.subjects, memories or None):
        return LegalHoldError("a legal hold keeps this data")
    transaction.vault.erase_content(write.subjects[0], row.id)
    return None


def _fields(plain: bytes, *, is_body: bool) -> dict[str, Any]:
    try:
        sent = orjson.loads(plain) if is_body else None
    except orjson.JSONDecodeError:
        sent = None
    if not isinstance(sent, dict):
        return {"text": plain.decode(errors="replace")}
    return {name: value for name, value in sent.items() if name not in _IDS}

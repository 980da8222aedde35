"""Reading a store that lists only one subject at a time, as the hosted ones do.

Rows that have no subject are in no such listing, so this never shows that a store has no more hits.
"""

import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

from ...adapters.calls import ObjectId
from ...adapters.copies import CopyClass, ReadResult, SubjectQuery
from ...adapters.rights.scanning import RowKind, TextRow
from ..drift.baseline import Survey
from ..erasure.reading import failed
from ..erasure.reasons import Reason
from ..log.reports import ReasonCode
from ..stores.governed import GovernedStore, known_objects
from ..subjects import subject_text

_IDS = ("id", "uuid", "thread_id", "session_id")
_TEXTS = ("memory", "data", "new_memory", "old_memory", "content", "text", "fact", "summary")
_NO_METADATA = (*_IDS, *_TEXTS, "user_id", "agent_id", "app_id", "run_id", "session_scope", "role", "hash")
_BOOKKEEPING = ("memory_id", "created_at", "updated_at", "structured_attributes", "text_lemmatized", "event")


def listed_classes(governed: GovernedStore) -> list[CopyClass]:
    return [each for each in governed.store.copies() if not each.residue]


def pages_by_subject(
    governed: GovernedStore, doubts: dict[str, Reason | None], deadline: float
) -> Iterator[list[TextRow]]:
    """Yield each subject's rows, and note in `doubts` why each class may hold more."""
    classes = listed_classes(governed)
    subjects = Survey(governed, (), deadline - time.monotonic()).subjects()
    problems: dict[str, Reason] = {}
    for ref, subject in subjects.items():
        with governed.ledger.read() as view:
            known = set(known_objects(view, ref, governed.place).values())
        query = SubjectQuery(subject, governed.attribute_to(ref), deadline, may_write=False, known=known)
        for copy in classes:
            try:
                subject_text(subject)  # A store may read a wildcard as everyone.
                result = copy.find(query)
            except Exception as error:
                problems.setdefault(copy.name, failed(error))
                continue
            if result.doubt:
                problems.setdefault(copy.name, Reason(ReasonCode(result.doubt)))
            query.known.update(result.objects)
            yield list(_rows(governed, copy, subject, result))
    doubts.update({each.name: problems.get(each.name, Reason(ReasonCode.NOT_LISTED)) for each in classes})


def _rows(governed: GovernedStore, copy: CopyClass, subject: str, result: ReadResult) -> Iterator[TextRow]:
    store, objects = governed.store, set(result.objects)
    for row in result.rows:
        fields = fields_of(row)
        texts = {name: fields[name] for name in _TEXTS if isinstance(fields.get(name), str)}
        metadata = {
            name: value
            for name, value in fields.items()
            if name not in (*_NO_METADATA, *_BOOKKEEPING) and value != subject
        }
        key = next((str(fields[name]) for name in _IDS if fields.get(name) is not None), "")
        object_kind = next((each for each in store.memory_kinds if ObjectId(each, key) in objects), "")
        if fields.get("memory_id") and "new_memory" in fields:
            kind, memories = RowKind.VERSION, [str(fields["memory_id"])]
        elif object_kind:
            kind, memories = RowKind.MEMORY, [key]
        else:
            kind, memories = RowKind.OTHER, []
        key = key or json.dumps([subject, texts or metadata], sort_keys=True)
        yield TextRow(
            kind, copy.name, key, subject, texts, metadata, memories, object_kind=object_kind or "memory"
        )


def fields_of(row: Any) -> dict[str, Any]:
    """Return any row as JSON, so that each of its values can be searched."""
    plain = json.loads(json.dumps(row, default=lambda each: getattr(each, "__dict__", None) or str(each)))
    return dict(plain) if isinstance(plain, Mapping) else {"text" if isinstance(plain, str) else "row": plain}

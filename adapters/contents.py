"""Reading one subject's rows from a store, in a form that lets two readings be compared.

A reading is complete or it raises, because a partial one would look as if the store had lost the rest.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .calls import ObjectId
from .copies import CopyClass, SubjectQuery
from .store import Store

_IDS = ("id", "uuid", "thread_id", "session_id")
_TEXTS = ("memory", "text", "content", "fact", "summary")


class DoubtfulReading(Exception):
    """A reading may be incomplete. The argument gives the reason, and never quotes the store."""


@dataclass
class Contents:
    objects: dict[ObjectId, bytes] = field(default_factory=dict)
    nameless: list[bytes] = field(default_factory=list)
    """Rows with no id."""


def compared_classes(store: Store) -> list[CopyClass]:
    classes = store.copies()
    if store.derives:
        return [copy for copy in classes if not (copy.residue or copy.remedy)]
    return list(classes[: store.live_classes])


def read_contents(store: Store, query: SubjectQuery) -> Contents:
    contents = Contents()
    for copy in compared_classes(store):
        result = copy.find(query)
        if result.doubt:
            raise DoubtfulReading(result.doubt)
        if store.longest_list and len(result.rows) >= store.longest_list:
            raise DoubtfulReading("it has more than the store will list")
        query.known.update(result.objects)
        object_ids = {obj.id: obj for obj in result.objects}
        for row in result.rows:
            ids = [str(row[key]) for key in _IDS if key in row] if isinstance(row, Mapping) else []
            if ids and ids[0] in object_ids:
                contents.objects[object_ids[ids[0]]] = _content(row)
            else:
                contents.nameless.append(_content(row))
    return contents


def _content(row: Any) -> bytes:
    """Return the bytes by which a row is compared.

    If the row has a text, only that, its name and its metadata count, because stores keep changing
    counters beside them.
    """
    row = row if isinstance(row, Mapping) else getattr(row, "__dict__", row)
    if isinstance(row, Mapping):
        kept = (*_TEXTS, "name", "metadata") if "data" not in row and any(map(row.get, _TEXTS)) else row
        row = sorted(((str(key), row[key]) for key in kept if key in row), key=lambda pair: pair[0])
    return json.dumps(row, sort_keys=True, default=str).encode()

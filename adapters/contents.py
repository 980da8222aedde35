"""What a store holds for one subject, in a form that two readings can be compared in.

A reading is whole or it raises: a part of one would pass for a store that has lost the rest.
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
    """Its argument says why, and holds nothing that the store said."""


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


def read_contents(store: Store, search: SubjectQuery) -> Contents:
    contents = Contents()
    for copy in compared_classes(store):
        finding = copy.find(search)
        if finding.doubt:
            raise DoubtfulReading(finding.doubt)
        if store.longest_list and len(finding.rows) >= store.longest_list:
            raise DoubtfulReading("it has more than the store will list")
        search.known.update(finding.objects)
        refs = {ref.id: ref for ref in finding.objects}
        for row in finding.rows:
            ids = [str(row[key]) for key in _IDS if key in row] if isinstance(row, Mapping) else []
            if ids and ids[0] in refs:
                contents.objects[refs[ids[0]]] = _content(row)
            else:
                contents.nameless.append(_content(row))
    return contents


def _content(row: Any) -> bytes:
    """A row with a text is compared by that and its metadata, since stores keep counters beside them."""
    row = row if isinstance(row, Mapping) else getattr(row, "__dict__", row)
    if isinstance(row, Mapping):
        kept = (*_TEXTS, "name", "metadata") if "data" not in row and any(map(row.get, _TEXTS)) else row
        row = sorted(((str(key), row[key]) for key in kept if key in row), key=lambda pair: pair[0])
    return json.dumps(row, sort_keys=True, default=str).encode()

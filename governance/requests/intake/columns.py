"""Recognising a table's columns by the headings that people give them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...errors import InvalidInputError
from .cells import Cell, Damaged
from .tables import ListError, Table

_SUBJECT = r"(data)?subject(id|identifier)|(user|customer|account|member)id|uid"
_EMAIL = r"(user|subject|customer|requester|requestor)?e?mail(address)?"


def heading(cell: Cell) -> str:
    """Return a heading in lower case, without punctuation or a remark in brackets."""
    return re.sub(r"\([^()]*\)|[\W_]", "", cell.casefold()) if isinstance(cell, str) else ""


@dataclass(frozen=True)
class Headings:
    spellings: Mapping[str, str]
    fallbacks: Mapping[str, str]
    """Vaguer spellings, which are used only for a field that none of `spellings` matched."""

    def find(self, cells: Sequence[Cell]) -> dict[str, list[int]]:
        headings, found = [heading(cell) for cell in cells], dict[str, list[int]]()
        for field, spelling in [*self.spellings.items(), *self.fallbacks.items()]:
            if places := [at for at, each in enumerate(headings) if re.fullmatch(spelling, each)]:
                found.setdefault(field, places)
        return found

    def columns(self, table: Table) -> dict[str, int]:
        found = self.find(table.header)
        if twice := [field for field, places in found.items() if len(places) > 1]:
            raise ListError([(table.line, f"several columns give the {' and the '.join(twice)}: keep one")])
        return {field: at for field, [at] in found.items()}


REQUESTS = Headings(
    {
        "reference": r"(request|ticket|case)?ref(erence)?(id|no|number)?|(request|ticket|case)(id|no|number)",
        "subject id": f"{_SUBJECT}|(data)?subject",
        "email": _EMAIL,
        "name": r"(full|subject|customer|requester|requestor)?name",
        "received": r"(date)?(request)?received(on|at|date)?|requestdate|dateof(request|receipt)",
        "regulation": r"regulation|law|regime",
        "kind": r"(request)?(kind|type)(ofrequest)?",
    },
    {"reference": "id", "received": "date"},
)
MAP = Headings({"subject id": _SUBJECT, "email": _EMAIL}, {"subject id": "id|subject|user"})


def fields(table: Table, columns: Mapping[str, int], cells: Sequence[Cell]) -> dict[str, Cell]:
    if len(cells) == 1 and isinstance(cells[0], Damaged):
        raise InvalidInputError(f"the row {cells[0].why}")
    if any(cells[len(table.header) :]):
        raise InvalidInputError("more cells than the header has: put quotes around a value with a separator")
    return {field: cells[at] if at < len(cells) else "" for field, at in columns.items()}

"""Recognising a table's columns by the headings that people give them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...errors import InvalidInputError
from .cells import Cell, Damaged
from .mapping import REPEATABLE, Field, key, keyed
from .tables import Table
from .vocabulary import folded

_SUBJECT = r"(data)?subject(id|identifier)|(user|customer|account|member)id|uid"
_EMAIL = r"(user|subject|customer|requester|requestor)?e?mail(address)?"
_OTHER_EMAIL = (
    r"(your|contact|datasubject|consumer)email(address)?|e?mailadres(se)?|adressee?mail|courriel"
    r"|correo(electronico)?|indirizzoemail|adresemail"
)
BARE_REFERENCE = "ticket|case"
EXTENT = re.compile(r"(request|erasure|deletion)?(scope|extent)(ofrequest)?|umfang|portee|alcance|ambito")
STATUS = re.compile(
    r"(request|ticket|case|approval)?(status|state|stage|outcome|decision)|statut|estado|stato"
)


def heading(cell: Cell) -> str:
    """Return a heading in lower case, without accents, punctuation or a remark in brackets."""
    return folded(re.sub(r"\([^()]*\)", "", cell)).replace(" ", "") if isinstance(cell, str) else ""


def labels(header: Sequence[Cell]) -> list[str]:
    """Return the name of each column. One whose heading is empty or repeated is named by its number."""
    texts = [" ".join(cell.split()) if isinstance(cell, str) else "" for cell in header]
    uses = Counter(map(key, texts))
    return [
        text if text and uses[key(text)] == 1 else f"{text} column {at}".strip()
        for at, text in enumerate(texts, 1)
    ]


@dataclass(frozen=True)
class Headings:
    spellings: Sequence[tuple[Field, str]]
    """A later spelling is used only for a field that no earlier one matched."""
    needed: Sequence[Sequence[Field]]
    """A table needs one field from each of these."""
    mapped: Mapping[str, Field] = field(default_factory=dict)

    def with_mapped(self, columns: Mapping[str, Field]) -> "Headings":
        return replace(self, mapped=keyed(columns))

    def find(self, cells: Sequence[Cell]) -> dict[Field, list[int]]:
        found, unmapped = dict[Field, list[int]](), {}
        for at, label in enumerate(labels(cells)):
            if named := self.mapped.get(key(label)):
                found.setdefault(named, []).append(at)
            elif cells[at]:
                unmapped[at] = heading(cells[at])
        for name, spelling in self.spellings:
            if places := [at for at, each in unmapped.items() if re.fullmatch(spelling, each)]:
                found.setdefault(name, places)
        return found

    def complete(self, cells: Sequence[Cell]) -> bool:
        return not self._missing(self.find(cells))

    def faults(self, header: Sequence[Cell]) -> Iterator[str]:
        """Yield what keeps the rows under this header from being read at all."""
        found, names = self.find(header), labels(header)
        for fields in self._missing(found):
            wanted = " or ".join(fields)
            yield f"no column gives the {' or the '.join(map(spoken, fields))}: call one {wanted}"
        for name, places in found.items():
            if len(places) > 1 and name not in REPEATABLE:
                both = " and ".join(f'"{names[at]}"' for at in places)
                yield f"several columns give the {spoken(name)}, {both}: keep one"

    def _missing(self, found: Mapping[Field, object]) -> list[Sequence[Field]]:
        return [fields for fields in self.needed if not any(each in found for each in fields)]


REQUESTS = Headings(
    [
        (
            "reference",
            r"(request|ticket|case)?ref(erence)?(id|no|number)?|(request|ticket|case)(id|no|number)",
        ),
        ("reference", "id"),
        ("reference", BARE_REFERENCE),
        ("subject_id", f"{_SUBJECT}|(data)?subject"),
        ("email", _EMAIL),
        ("email", _OTHER_EMAIL),
        ("name", r"(full|subject|customer|requester|requestor)?name"),
        ("received", r"(date)?(request)?received(on|at|date)?|requestdate|dateof(request|receipt)"),
        ("received", "date"),
        (
            "received",
            r"(date|time)?(of)?(request)?(received|receipt|submitted|submission|requested)(on|at|date|time)*(utc)?"
            r"|eingang(sdatum)?|eingegangen(am)?|antragsdatum|datede(reception|(la)?demande)|recule"
            r"|fechade(recepcion|solicitud)|data(di)?(ricezione|richiesta)|ontvangen(op)?|ontvangstdatum"
            r"|datawplywu",
        ),
        (
            "received",
            r"(date)?(request|ticket|case)?(created|creation|opened|logged|raised)(on|at|date|time)*(utc)?"
            r"|timestamp|datetime|completiontime|zeitstempel|horodateur|marcatemporal|datum|fecha",
        ),
        ("regulation", r"regulation|law|regime"),
        ("regulation", r"(applicable|privacy)(law|regulation)|legislation|gesetz|verordnung|reglement"),
        ("kind", r"(request)?(kind|type)(ofrequest)?"),
        (
            "kind",
            r"(nature|category|type)of(the|your)?request|request(nature|category)|(dsa?r|right)type"
            r"|rights?(requested|exercised|invoked)|requestedright|art(der|des)(anfrage|antrags)"
            r"|(anfrage|antrags)(art|typ)|(type|nature)de(la)?demande|tipode(solicitud|pedido)"
            r"|tipo(di)?richiesta|(soort|type)verzoek|(rodzaj|typ)wniosku",
        ),
    ],
    needed=[["received"], ["subject_id", "email"]],
)
MAP = Headings(
    [("subject_id", _SUBJECT), ("subject_id", "id|subject|user"), ("email", _EMAIL), ("email", _OTHER_EMAIL)],
    needed=[["email"], ["subject_id"]],
)


def spoken(name: str) -> str:
    return {"subject_id": "subject id", "received": "received date"}.get(name, name)


def full_row(table: Table, cells: Sequence[Cell]) -> Sequence[Cell]:
    """Return the row with a cell for each column."""
    if len(cells) == 1 and isinstance(cells[0], Damaged):
        raise InvalidInputError(f"the row {cells[0].why}")
    if any(cells[len(table.header) :]):
        raise InvalidInputError("more cells than the header has: put quotes around a value with a separator")
    return [*cells, *[""] * (len(table.header) - len(cells))]

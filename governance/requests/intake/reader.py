"""Reading a table of requests by a mapping, and reporting how. Nothing here touches the ledger."""

import re
from collections.abc import Collection, Iterator, Sequence

from ...errors import InvalidInputError
from ..model import RequestKind
from .choices import MAX_VALUES, Choices
from .columns import BARE_REFERENCE, EXTENT, REQUESTS, STATUS, heading, labels
from .dates import order_shown
from .doubts import (
    Doubt,
    about_extent,
    about_heading,
    about_ids,
    about_kinds,
    about_references,
    about_unread,
    warning,
)
from .mapping import MEANINGS, Field, ListMapping, key, keyed
from .report import ColumnReading, Problem, Reading, Skipped, counted
from .rows import Rows, read_rows, scope_named
from .tables import Table, read_table

_ORDERS = {"dmy": "day", "mdy": "month"}


def request_table(data: bytes, filename: str, mapping: ListMapping) -> Table:
    table = read_table(data, filename, mapping.encoding, REQUESTS.with_mapped(mapping.columns), mapping.sheet)
    if table is None:
        raise InvalidInputError(
            "no header row was found near the top. It needs these columns: received, and subject_id or email"
        )
    return table


class Reader:
    def __init__(self, table: Table, mapping: ListMapping, take: Collection[str] = ()) -> None:
        """If `take` names statuses, the rows with any other are skipped."""
        self._table, self._labels = table, labels(table.header)
        self._mapping = mapping = self._with_scope(self._with_status(mapping, take))
        headings = REQUESTS.with_mapped(mapping.columns)
        self._mapped, self._found = headings.mapped, headings.find(table.header)
        self._fields: list[Field] = ["ignore"] * len(self._labels)
        for field, places in self._found.items():
            for at in places:
                self._fields[at] = field
        values = keyed(mapping.values)
        for at in self._found.get("regulation", ()):
            name = key(self._labels[at])
            values[name] = {"": mapping.regulation, **values.get(name, {})}
        self._choices = {
            at: Choices(label, field, values.get(key(label), {}), take if field == "status" else ())
            for at, (label, field) in enumerate(zip(self._labels, self._fields, strict=True))
            if field in MEANINGS
        }
        self._faults = [
            *(f"{each}; or use --column" for each in headings.faults(table.header)),
            *self._absent(),
        ]
        self._order, self.rows = mapping.date_order, Rows()
        if not self._faults:
            [at] = self._found["received"]
            self._order = self._order or order_shown(cells[at] for _, cells in table.rows if at < len(cells))
            self.rows = read_rows(table, self._found, self._choices, self._order, mapping.regulation)
            if take and self.rows.skipped and not self.rows.wanted:
                self._faults.append("no row has a status that is to be taken: check its spelling")

    @property
    def has_bare_references(self) -> bool:
        """Whether the references are under a heading such as "Ticket", which could head anything."""
        places = self._found.get("reference", ())
        return any(re.fullmatch(BARE_REFERENCE, heading(self._labels[at])) for at in places)

    def report(self) -> Reading:
        doubts = [self._doubts(at) for at in range(len(self._labels))]
        columns = [self._column(at, each) for at, each in enumerate(doubts)]
        at_header = [*self._faults, *(column.warning for column in columns if column.warning)]
        kinds = [row.values.get("kind") for row in self.rows.wanted]
        return Reading(
            header_line=self._table.line,
            rows=len(self._table.rows),
            erasures=kinds.count("erasure"),
            access=kinds.count("access"),
            columns=[each for at, each in enumerate(columns) if self._in_use(at)],
            assumed=list(self._assumed()),
            skipped=[Skipped(label, value, lines) for (label, value), lines in self.rows.skipped.items()],
            problems=[
                *(Problem(self._table.line, each) for each in at_header),
                *(Problem(*each) for each in sorted(self.rows.faults.items())),
            ],
            mapping=self._to_keep(columns, doubts),
            others={
                str(kind): count
                for kind in RequestKind
                if kind not in ("erasure", "access") and (count := kinds.count(kind))
            },
        )

    def _with_status(self, mapping: ListMapping, take: Collection[str]) -> ListMapping:
        """Return the mapping with a status column, if it speaks of statuses and names no column for them."""
        mapped = keyed(mapping.columns)
        sorted_by = {key(name) for name, values in mapping.values.items() if "take" in values.values()}
        free = [label for label in self._labels if key(label) not in mapped]
        statuses = [label for label in free if key(label) in sorted_by]
        if take and not statuses and "status" not in mapped.values():
            statuses = [label for label in free if STATUS.fullmatch(heading(label))]
            if len(statuses) != 1:
                raise InvalidInputError("say which column gives the status; use --column HEADING=status")
        return mapping.with_columns(dict.fromkeys(statuses, "status"))

    def _with_scope(self, mapping: ListMapping) -> ListMapping:
        """Return the mapping with a scope column. Such a heading counts only if a cell names a scope."""
        if "scope" in mapping.columns.values():
            return mapping
        mapped, rows = keyed(mapping.columns), self._table.rows
        scopes = [
            label
            for at, label in enumerate(self._labels)
            if EXTENT.fullmatch(heading(self._table.header[at]))
            and key(label) not in mapped
            and any(scope_named(cells[at]) for _, cells in rows if at < len(cells))
        ]
        return mapping.with_columns(dict.fromkeys(scopes, "scope"))

    def _absent(self) -> Iterator[str]:
        """Yield what the mapping says that cannot be applied. A renamed column must not go unread."""
        fields = {key(label): field for label, field in zip(self._labels, self._fields, strict=True)}
        for name, field in self._mapping.columns.items():
            if key(name) not in fields and field != "ignore":
                yield f'the mapping reads the column "{name}", which this list lacks'
        for name, values in self._mapping.values.items():
            field = fields.get(key(name), "ignore")
            if key(name) not in self._mapped and not {*values.values()} <= {*MEANINGS.get(field, ())}:
                yield f'the mapping gives values for "{name}", but no such column is read that way'

    def _in_use(self, at: int) -> bool:
        return bool(self._table.header[at]) or any(any(cells[at : at + 1]) for _, cells in self._table.rows)

    def _doubts(self, at: int) -> list[Doubt]:
        label, found, rows, doubts = self._labels[at], self._found, self.rows.wanted, list[Doubt]()
        if key(label) not in self._mapped:
            doubts += about_heading(label, has_id="subject_id" in found, has_email="email" in found)
        if self._fields[at] == "subject_id":
            doubts += about_ids(label, rows)
        if self._fields[at] == "reference" and ("kind" not in found or self.has_bare_references):
            doubts += about_references(at, rows)
        if self._fields[at] == "ignore":
            law = None if "regulation" in found else self._mapping.regulation
            doubts += about_unread(label, at, rows, law=law, has_kind="kind" in found)
            doubts += about_extent(label, at, rows)
        return doubts

    def _column(self, at: int, doubts: Sequence[Doubt]) -> ColumnReading:
        label, standing = self._labels[at], doubts
        if key(label) in self._mapped:
            only = keyed(self._mapping.dismissed).get(key(label))
            standing = [] if only is None else [each for each in doubts if each.sign not in only]
        values = self._choices[at].values() if at in self._choices else []
        may_be_kind = "kind" not in self._found and self._fields[at] in ("ignore", "status", "reference")
        if self._fields[at] != "kind" and (
            rights := about_kinds(label, at, self.rows.wanted, may_be_kind=may_be_kind)
        ):
            return ColumnReading(label, self._fields[at], values, warning(label, rights), dismissible=False)
        stop = warning(label, standing) if standing else None
        return ColumnReading(label, self._fields[at], values, stop, dismissed=len(standing) < len(doubts))

    def _assumed(self) -> Iterator[str]:
        if "kind" not in self._found:
            of_what = ", of a person unless it has a scope" * ("scope" in self._found)
            yield f"No column gives the kind, so every row is an erasure{of_what}."
        if "regulation" not in self._found:
            yield f"No column gives the regulation, so {self._mapping.regulation} sets every due date."
        for at in self._found.get("regulation", ()):
            for each in self._choices[at].values():
                if not each.value and each.meaning != "skip":
                    yield f"{each.meaning} applies to {counted(each.rows, 'row')} with no regulation."
        if self._order:
            yield f"In a date such as 03/04/2026, the {_ORDERS[self._order]} comes first."

    def _to_keep(self, columns: Sequence[ColumnReading], doubts: Sequence[Sequence[Doubt]]) -> ListMapping:
        """Return a mapping that allows what this list holds, and no status or warning beyond that."""
        fields, dismissed, values = dict[str, str](), dict[str, list[str]](), list[tuple[str, str, str]]()
        before = keyed(self._mapping.dismissed)
        for at, column in enumerate(columns):
            label = column.heading
            if column.warning and key(label) not in self._mapped:
                continue
            if column.field != "ignore" or key(label) in self._mapped:
                fields[label] = column.field
            elif statuses := self._harmless_statuses(at):
                fields[label] = "status"
                values += [(label, status, "take") for status in statuses]
            if fields.get(label) in ("ignore", "subject_id", "reference"):
                signs = [] if column.warning else [each.sign for each in doubts[at]]
                dismissed[label] = sorted({*before.get(key(label), ()), *signs})
            if column.field == "status":
                values += [(label, each.value, each.meaning) for each in column.values if each.meaning]
        return self._mapping.changed(columns=fields, dismissed=dismissed).with_values(values)

    def _harmless_statuses(self, at: int) -> list[str]:
        """Return the values of an unread status column, so that a kept mapping can notice a new one."""
        if not STATUS.fullmatch(heading(self._labels[at])) or heading(self._labels[at]) == "state":
            return []  # "State" is as often part of an address.
        seen = {cell for row in self.rows.wanted if isinstance(cell := row.cells[at], str)}
        return sorted(seen) if len(seen) <= MAX_VALUES else []

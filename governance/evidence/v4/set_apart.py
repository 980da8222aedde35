"""Moving the simulations' rows out of the main sections, into a section of their own. No row is lost."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..v1.sections import Days
from ..v1.tables import Row, Section, Table
from .simulations import KEPT, RUNS, WRITES, Simulations

_MOVED = {
    ("erasures", "attention"): ("subjects", "Failed or unfinished"),
    ("erasures", "receipts"): ("subjects", "Receipts"),
    ("erasures", "events"): ("subjects", "Alerts and lifted fences"),
    ("memories", "trails"): ("memory", "Trails"),
    ("approvals", "alone"): ("subjects", "Done alone"),
    ("rights", "corrections"): ("memory", "Corrections"),
    ("sealing", "final"): ("subject", "Sealing keys that are gone for good"),
    ("sealing", "not_final"): ("subject", "Sealing keys that wait for a root key's retirement"),
}
"""For each table that simulations can have rows in: the column that decides, and the title of those rows."""


def without_simulations(
    sections: Sequence[Section], simulations: Simulations
) -> tuple[list[Section], list[Table]]:
    """Return the sections with their real rows, and the tables of the rows that were taken out."""
    main, set_apart = [], []
    for section in sections:
        tables = []
        for table in section.tables:
            if moved := _MOVED.get((section.name, table.name)):
                column, title = moved
                test = simulations.has_memory if column == "memory" else simulations.has_subjects
                rows = partial(_rows, table, table.columns.index(column), test)
                says = f"The simulated rows of “{table.title}”, in “{section.title}”."
                set_apart.append(replace(table, title=title, says=says, rows=partial(rows, simulated=True)))
                limit = f"{table.limit} Simulations and probes are in their own section."
                tables.append(replace(table, limit=limit, rows=partial(rows, simulated=False)))
            else:
                tables.append(table)
        main.append(replace(section, tables=tables))
    return main, set_apart


def _rows(
    table: Table, column: int, is_simulated: Callable[[Any], bool], *, simulated: bool
) -> Iterator[Row]:
    return (row for row in table.rows() if is_simulated(row[column]) == simulated)


def simulations_section(simulations: Simulations, days: Days, set_apart: Sequence[Table]) -> Section:
    tables = [
        Table(
            "runs",
            "Runs",
            "Each simulation or test run that has a write in the period, by the key of its name. The probes "
            "of `doctor` are one.",
            "That a write is simulated is its caller's word. Whoever can write can so keep a new memory's "
            "trail out of the main sections, though not out of this one, nor out of any erasure.",
            RUNS,
            lambda: simulations.runs(days),
            whole=True,
        ),
        Table(
            "writes",
            "Writes",
            "The adds of the period that were declared, those made from simulated memories alone, and the "
            "updates and deletes of such memories.",
            "An add that names a real memory is real, whatever it declared.",
            WRITES,
            lambda: simulations.writes(days),
        ),
        Table(
            "kept",
            "Subjects whose erasures stay in the register",
            "Those with a simulated write at any time, of whom the log shows something else too.",
            "An erasure compares a subject's memories, live or deleted, with those that simulations made. It "
            "takes a chat turn for a simulation's if it was saved while a simulated add ran.",
            KEPT,
            simulations.kept,
        ),
    ]
    return Section("simulations", "Simulations and probes", [*tables, *set_apart])

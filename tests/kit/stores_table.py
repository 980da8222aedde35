"""The table of verdicts on the stores page, each row of which is what one test observed.

Such a test is marked `stores_table`, and ends with `check_row`.
"""

import fcntl
import os
import re

from kit.manual import ROOT

PAGE = ROOT / "docs/stores/README.md"
REWRITE = "TEST_REWRITE_TABLE=1 uv run pytest --slow -m stores_table"
_TABLE = re.compile(r"^\| version or backend \|.*\n\|[-|]+\n((?:\|.*\n)*)", re.MULTILINE)


def check_row(name, verdict, remains, scrub_removes):
    """Fail unless the page has this row, or else write it, under the `REWRITE` command.

    The name of a version's row starts with "Mem0". A cell is text, or a collection of a receipt's names.
    """
    __tracebackhide__ = True
    row = f"| {' | '.join(map(_cell, (name, verdict, remains, scrub_removes)))} |\n"
    if os.environ.get("TEST_REWRITE_TABLE"):
        _write(name, row)
    assert rows().get(name) == row, f"{PAGE.name} should have\n{row}If that is right, run: {REWRITE}"


def rows():
    """Return each line of the table by its first cell."""
    with PAGE.open() as page:
        fcntl.flock(page, fcntl.LOCK_SH)
        return _rows(_TABLE.search(page.read()))


def is_version(name):
    return name.startswith("Mem0")


def _rows(table):
    return {line.split("|")[1].strip(): line for line in table[1].splitlines(keepends=True)}


def _cell(value):
    return value if isinstance(value, str) else ", ".join(f"`{each}`" for each in sorted(value)) or "nothing"


def _write(name, row):
    with PAGE.open("r+") as page:
        fcntl.flock(page, fcntl.LOCK_EX)
        table = _TABLE.search(text := page.read())
        lines = _rows(table) | {name: row}
        names = sorted(lines, key=lambda each: (not is_version(each), each.lower()))
        page.seek(0)
        page.write(text[: table.start(1)] + "".join(lines[each] for each in names) + text[table.end(1) :])
        page.truncate()

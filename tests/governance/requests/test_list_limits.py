"""Small files that describe vast tables. Each is read in a process with little memory and processor time."""

import io
import json
import subprocess
import sys
import zipfile

import pytest
from openpyxl import Workbook

pytestmark = pytest.mark.slow

PROGRAM = """
import json, resource, sys
from pathlib import Path
from quietus.governance import Governor, InvalidInputError, import_list
from quietus.governance.requests.intake.maps import read_map

path = Path(sys.argv[1])
desk = Governor(path.parent / "ledger", {}).requests
resource.setrlimit(resource.RLIMIT_DATA, (500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

def outcome(read):
    try:
        return f"read {read(path.read_bytes(), path.name)}"
    except InvalidInputError as error:
        return str(error)[:500]

as_list, as_map = lambda *file: import_list(desk, *file).new, lambda *file: len(read_map(*file))
print(json.dumps([outcome(as_list), outcome(as_map)]))
"""
HEADER, ROW = ["subject_id", "email", "received"], ["u1", "ada@example.com", "2025-03-14"]
CSV = f"{','.join(HEADER)}\n{','.join(ROW)}\n"
SHEET, STRINGS = "xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"
MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"


def xlsx(cells=(), rows=(HEADER, ROW), edits=(), strings=None, padding=0):
    """`padding` is bytes that do not compress, so that the file as a whole has an ordinary ratio."""
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for place, value in dict(cells).items():
        book.active[place] = value
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for name, old, new in edits:
        assert old in parts[name]
        parts[name] = parts[name].replace(old, new)
    if strings:
        kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
        override = f'<Override PartName="/{STRINGS}" ContentType="{kind}"/></Types>'
        parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", override)
        parts[STRINGS] = f'<sst xmlns="{MAIN}">{strings}</sst>'
    with zipfile.ZipFile(edited := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
        archive.writestr("padding", bytes(padding), zipfile.ZIP_STORED)
    return edited.getvalue()


def with_rows(xml, **options):
    return xlsx(edits=[(SHEET, "</sheetData>", f"{xml}</sheetData>")], **options)


WORKBOOKS = {
    "far corners alone": (lambda: xlsx({"XFD1": "x", "A1048576": "y"}, rows=()), "no header row"),
    "far corners of a list": (lambda: xlsx({"XFD1": "x", "A1048576": "y"}), "at most 1,000 columns"),
    "a wide list's last line": (
        lambda: xlsx({"ALL1": "x", "A1048576": "u2", "B1048576": "bob@example.com", "C1048576": ROW[2]}),
        "read 2",
    ),
    "a far cell above the header": (lambda: xlsx({"XFD1": "x"}, rows=([], HEADER, ROW)), "read 1"),
    "huge declared dimensions": (lambda: xlsx(edits=[(SHEET, "A1:C2", "A1:XFD1048576")]), "read 1"),
    "a line past the last": (lambda: with_rows('<row r="99999999999"/>'), "100,000 rows"),
    "empty cells in the last column": (
        lambda: with_rows("".join(f'<row r="{n}"><c r="XFD{n}"/></row>' for n in range(3, 50_000))),
        "read 1",
    ),
    "a wide header over many short rows": (
        lambda: with_rows("<row><c><v>1</v></c></row>" * 50_000, cells={"ALL1": "x"}),
        "too many cells",
    ),
    "a zip bomb": (lambda: with_rows("<row/>" * 5_000_000), "100 times its size"),
    "one endless row": (
        lambda: with_rows(f"<row>{'<c/>' * 5_000_000}</row>", padding=300_000),
        "too many cells",
    ),
    "endless styles": (
        lambda: xlsx(edits=[("xl/styles.xml", "</cellXfs>", "<xf/>" * 10**6 + "</cellXfs>")], padding=10**5),
        "too many cells, strings or styles",
    ),
    "endless shared strings": (lambda: xlsx(strings="<si/>" * 5_000_000), "100 times its size"),
    "one long string in every cell": (
        lambda: with_rows(
            '<row><c t="s"><v>0</v></c></row>' * 20_000, strings=f"<si><t>{'a' * 10**6} </t></si>"
        ),
        "50 MB of text",
    ),
    "an entity bomb": (
        lambda: xlsx(edits=[(SHEET, "<worksheet", '<!DOCTYPE a [<!ENTITY b "c">]><worksheet')]),
        "no readable xlsx",
    ),
}
TEXTS = {
    "one endless row": (lambda: CSV + "," * 45_000_000, "1,000,000 characters"),
    "one endless row over many lines": (lambda: CSV + '"\n",' * 10_000_000, "1,000,000 characters"),
    "an endless header": (lambda: CSV.replace("\n", ",x" * 400_000 + "\n", 1), "at most 1,000 columns"),
    "a wide header over many short rows": (
        lambda: CSV.replace("\n", ",x" * 900 + "\n", 1) + "u\n" * 90_000,
        "too many cells",
    ),
    "a separator for every column": (lambda: CSV.replace("\n", "," * 16_381 + "\n"), "read 1"),
    "long empty rows": (lambda: CSV + ("," * 900_000 + "\n") * 20, "read 1"),
    "endless empty lines": (lambda: CSV + "\n" * 45_000_000, "100,000 rows"),
}


def outcomes(path, data):
    path.write_bytes(data)
    done = subprocess.run([sys.executable, "-c", PROGRAM, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("case", WORKBOOKS)
def test_a_workbook_is_read_or_refused_within_bounds(tmp_path, case):
    make, expected = WORKBOOKS[case]
    for outcome in outcomes(tmp_path / "list.xlsx", make()):
        assert expected in outcome


@pytest.mark.parametrize("case", TEXTS)
def test_a_csv_file_is_read_or_refused_within_bounds(tmp_path, case):
    make, expected = TEXTS[case]
    for outcome in outcomes(tmp_path / "list.csv", make().encode()):
        assert expected in outcome

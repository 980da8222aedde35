import io
import zipfile
from contextlib import closing
from datetime import date, datetime

import pytest
from openpyxl import Workbook

from kit.needs import shared
from quietus.governance.errors import InvalidInputError
from quietus.governance.governor import Governor
from quietus.governance.requests.intake.lists import import_list
from quietus.governance.requests.intake.maps import read_map
from quietus.governance.requests.intake.tables import MAX_BYTES, ListError
from quietus.ledger import Ledger

HEADER = ["reference", "subject_id", "received"]


@pytest.fixture
def desk():
    with closing(Ledger()) as ledger:
        yield Governor(ledger=ledger).requests


def load(desk, text, **options):
    import_list(desk, text.encode(), "list.csv", **options)
    return desk.list()


def workbook(*sheets, formats=()):
    book, out = Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    for cell, shown in formats:
        sheet[cell].number_format = shown
    book.save(out)
    return out.getvalue()


def refused(desk, data, filename="list.csv"):
    with pytest.raises(ListError) as caught:
        import_list(desk, data, filename)
    assert desk.list() == []
    return dict(caught.value.rows)


@pytest.mark.parametrize("name", ["requests-clean.csv", "requests-excel-de.csv"])
def test_a_saved_list_gives_its_requests_once(desk, name):
    data = shared(f"inputs/{name}").read_bytes()
    assert [import_list(desk, data, name).new for _ in range(2)] == [3, 0]
    assert [(each.subject_id, str(each.due)) for each in desk.list()] == [
        ("u-1001", "2026-02-28"),
        ("00427", "2026-04-14"),
        ("zoë@example.org", "2027-01-04"),
    ]


def test_every_bad_row_is_named_at_once(desk):
    rows = refused(desk, shared("inputs/requests-damaged.csv").read_bytes())
    assert list(rows) == [3, 4, 5]
    assert all(word in rows[line] for line, word in [(3, "wildcard"), (4, "no subject"), (5, "rounded")])


def test_day_and_month_are_not_guessed(desk):
    data = shared("inputs/requests-ambiguous-date.csv").read_bytes()
    assert "--date-order" in refused(desk, data)[2]
    assert load(desk, data.decode(), date_order="mdy")[0].received == date(2026, 3, 4)


def test_a_column_settles_its_own_order_only_if_it_agrees(desk):
    text = "subject_id,received\na,03/04/2025\nb,13/04/2025\n"
    assert list(refused(desk, f"{text}c,04/13/2025".encode())) == [2]
    assert load(desk, text)[0].received == date(2025, 4, 3)


def test_dates_are_read_in_their_usual_spellings(desk):
    spellings = "2025/3/14|20250314|14.3.2025|3/14/2025 1:05 PM|14-Mar-25"
    spellings += "|Friday, March 14th, 2025|2025-03-14T23:30:00-08:00"
    rows = "".join(f"u{at};{each}\n" for at, each in enumerate(spellings.split("|")))
    assert [each.received for each in load(desk, f"sep=;\nUser ID;Date received\n{rows}")] == [
        date(2025, 3, 14)
    ] * 7


@pytest.mark.parametrize(
    ("row", "why"),
    [
        ("R,u,", "no received date"),
        ("R,u,March 2025", "no date"),
        ("R,u,45730", "no date"),
        ("R,u,25/03/14", "--date-order"),
        ("R,427.0,2025-03-14", "rounded"),
        ("R,#N/A,2025-03-14", "error"),
        ("R,NULL,2025-03-14", "no subject"),
        ("R,u,2025-03-14,x", "more cells"),
        ('R,"u,2025-03-14\nS,v,2025-03-14', "quotation"),
        ("r-1,other,2025-03-14", "different request"),
    ],
)
def test_a_doubtful_row_is_named_by_its_line_in_the_file(desk, row, why):
    text = f'"Two\nlines"\n{",".join(HEADER)}\n\nR-1,u,2025-03-14\n{row}'
    assert why in refused(desk, text.encode())[6]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("user_id,received,wish\nu,2025-03-14,Access", 1),
        ("user_id,received,kind\nu,2025-03-14,", 2),
        ("user_id,received,customer_id\nu,2025-03-14,v", 1),
        ("id,received,email\n7,2025-03-14,a@example.org", 1),
        ("subject,received,email\nDelete me,2025-03-14,a@example.org", 1),
    ],
)
def test_nobody_is_erased_on_a_guess_about_a_column(desk, text, line):
    assert list(refused(desk, text.encode())) == [line]


def test_a_reference_in_the_register_is_not_taken_over(desk):
    desk.submit("R-1", "first")
    with pytest.raises(ListError, match="line 3: this reference"):
        load(desk, "ref,user_id,received\nR-2,a,2025-03-14\nR-1,b,2025-03-14")
    assert [each.subject_id for each in desk.list()] == ["first"]


def test_a_derived_reference_does_not_depend_on_the_rows_place(desk):
    [first] = load(desk, "E-mail,received\na@example.org,2025-03-14")
    again = load(desk, "E-mail,received\nb@example.org,2025-03-15\nAnn <A@example.org>,14 Mar 2025")
    assert (len(again), again[0]) == (2, first)


def test_another_encoding_is_named_and_not_guessed(desk):
    data = "subject_id,received\nzoë,2025-03-14".encode("cp1252")
    with pytest.raises(InvalidInputError, match="--encoding"):
        import_list(desk, data, "list.csv")
    import_list(desk, data, "list.csv", encoding="cp1252")
    assert desk.list()[0].subject_id == "zoë"


def test_a_workbook_is_read_as_it_is_shown(desk):
    rows = [["Requests"], [], HEADER, [1, 427, datetime(2025, 3, 4, 9)], [2, 123456789012, "2025-03-05"]]
    import_list(desk, workbook([["Notes"]], rows, formats=[("B4", "00000")]), "list.xlsx")
    assert [(each.reference, each.subject_id, each.received.day) for each in desk.list()] == [
        ("1", "00427", 4),
        ("2", "123456789012", 5),
    ]


def test_cells_that_a_spreadsheet_changed_are_refused(desk):
    ids = [1234567890123450000, 1.5, date(2025, 1, 2), True, "=A1"]
    rows = refused(desk, workbook([HEADER, *([None, each, "2025-03-14"] for each in ids)]), "list.xlsx")
    assert list(rows) == [2, 3, 4, 5, 6]
    assert "formula with no value" in rows[6]


def test_a_file_that_is_too_big_or_not_one_list_is_refused(desk):
    with zipfile.ZipFile(long := io.BytesIO(), "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "<row><c><v>1</v></c></row>" * 101_000)
    for data, name, why in [
        (bytes(MAX_BYTES + 1), "a.csv", "50 MB"),
        (b"email,received\n" + b"a\n" * 100_001, "a.csv", "100,000"),
        (long.getvalue(), "a.xlsx", "100,000"),
        (workbook([HEADER], [HEADER]), "a.xlsx", "several sheets"),
        (b"text", "a.xlsx", "no readable xlsx"),
        (b"subject_id\nu", "a.csv", "received"),
    ]:
        with pytest.raises(InvalidInputError, match=why):
            import_list(desk, data, name)


def test_a_map_gives_every_id_of_an_email_whatever_its_case():
    data = b"id;E-Mail\n007;Ann@example.org\nu2;ann@EXAMPLE.org\n007;ann@example.org\nu3;\n"
    assert read_map(data, "users.csv") == {"ann@example.org": ["007", "u2"]}
    with pytest.raises(ListError, match="line 6: a wildcard"):
        read_map(data + b"*;bo@example.org", "users.csv")
    with pytest.raises(InvalidInputError, match="no emails"):
        read_map(b"id,email\nu1,", "users.csv")


def test_a_formula_gives_its_saved_value(desk):
    source = zipfile.ZipFile(io.BytesIO(workbook([HEADER, [], ["R-1", "=6*7", "2025-03-14"]])))
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name).replace(b"</f>", b"</f><v>42</v>"))
    import_list(desk, saved.getvalue(), "list.xlsx")
    assert desk.list()[0].subject_id == "42"

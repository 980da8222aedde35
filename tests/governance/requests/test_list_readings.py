import subprocess
from contextlib import closing
from datetime import date

import pytest
from openpyxl import Workbook

from kit.needs import program, shared
from quietus.governance import Governor, ListMapping, import_list, map_resolver, preview_list
from quietus.governance.errors import InvalidInputError
from quietus.governance.requests.intake.dates import read_date
from quietus.governance.requests.intake.tables import ListError
from quietus.ledger import Ledger


@pytest.fixture
def desk():
    with closing(Ledger()) as ledger:
        yield Governor(ledger=ledger).requests


def problems(desk, text, **options):
    reading = preview_list(desk, text.encode(), "list.csv", **options)
    return " ".join(each.problem for each in reading.problems)


def with_cell(heading, cell):
    return f'user_id,received,{heading}\nu1,2026-01-05,"{cell}"\n'


def typed(*columns, values=()):
    return ListMapping().with_typed(columns, values)


@pytest.mark.parametrize(
    ("name", "named", "options", "kinds"),
    [
        ("with-status", "Status", {"take_statuses": ["approved"]}, ["erasure"]),
        (
            "kind-unread",
            "Nature of Request",
            {"mapping": typed(values=["Nature of Request:objection=skip"])},
            ["erasure", "access"],
        ),
        (
            "subject-category",
            "Data Subject",
            {"mapping": typed("data subject=ignore")},
            ["erasure"] * 2 + ["access"],
        ),
    ],
)
def test_an_export_is_refused_by_its_column_until_that_is_mapped(desk, name, named, options, kinds):
    data = shared(f"inputs/requests-{name}.csv").read_bytes()
    with pytest.raises(ListError, match=named):
        import_list(desk, data, "list.csv")
    reading = import_list(desk, data, "list.csv", **options).reading
    assert [(each.kind, each.subject_ids) for each in desk.list()] == [(kind, ()) for kind in kinds]
    assert sum(len(each.lines) for each in reading.skipped) == 3 - len(kinds)
    assert import_list(desk, data, "list.csv", mapping=reading.mapping).known == len(kinds)


def test_a_forms_export_needs_no_mapping(desk):
    done = import_list(desk, shared("inputs/requests-form-times.csv").read_bytes(), "list.csv")
    assert done.reading.summary == "3 rows: 2 erasures, 1 access request."
    assert {each.received for each in desk.list()} == {date(2026, 12, 1)}


@pytest.mark.parametrize(
    "cell",
    [
        "SAR",
        "DSAR",
        "Right of access",
        "Art. 15",
        "Auskunftsersuchen",
        "Droit d'accès",
        "Inzage",
        "Objection",
        "Widerspruch",
        "opt-out",
        "Rectificación",
        "Limitazione",
        "wants a copy of her data first",
        "denied",
        "identity_unverified",
        "IdentityUnverified",
        "Not verified",
        "withdrawn by phone on 3 May",
        "Abgelehnt",
        "zurückgezogen",
        "Refusée",
        "Rechazada",
        "respinta",
        "afgewezen",
        "odrzucony",
        "do not delete",
        "Duplicate",
        "On hold",
        "CCPA",
        "accessRequest",
        "SUBJECT_ACCESS",
    ],
)
def test_an_unread_cell_that_speaks_against_its_row_stops_the_list(desk, cell):
    assert '"extra"' in problems(desk, with_cell("extra", cell))
    with_kind = f'user_id,received,kind,extra\nu1,2026-01-05,erasure,"{cell}"\n'
    assert not problems(desk, with_kind, mapping=typed("extra=ignore"))


@pytest.mark.parametrize("cell", ["Objection", "Access", "SAR", "Droit d'accès", "Art. 15", "Widerspruch"])
@pytest.mark.parametrize("heading", ["Request type", "Wish"])
@pytest.mark.parametrize(
    ("field", "meaning"), [("ignore", None), ("reference", None), ("status", "take"), ("kind", "erasure")]
)
def test_no_mapping_makes_an_erasure_of_another_right(desk, heading, cell, field, meaning):
    mapping = typed(f"{heading}={field}", values=[f"{heading}:{cell}={meaning}"] if meaning else [])
    with pytest.raises(ListError, match=r"never reads? as an erasure"):
        import_list(desk, with_cell(heading, cell).encode(), "list.csv", mapping=mapping)


def test_a_kind_column_is_not_overruled_by_another(desk):
    text = "user_id,received,Request type,Wish\nu1,2026-01-05,Objection to marketing,delete\n"
    reading = preview_list(desk, text.encode(), "list.csv", mapping=typed("Wish=kind", "Request type=ignore"))
    assert [each.heading for each in reading.columns if not each.dismissible] == ["Request type"]


@pytest.mark.parametrize("cell", ["DSAR", "Export", "SAR done in May"])
def test_a_word_that_may_mean_no_right_can_be_dismissed(desk, cell):
    assert not problems(desk, with_cell("Queue", cell), mapping=typed("Queue=ignore"))


@pytest.mark.parametrize("heading", ["Ticket", "Case", "Ticket #"])
def test_a_ticket_or_a_case_is_the_reference(desk, heading):
    import_list(desk, with_cell(heading, "T-7").encode(), "list.csv")
    assert [each.reference for each in desk.list()] == ["T-7"]
    assert "denied" in problems(desk, f"user_id,received,kind,{heading}\nu1,2026-01-05,erasure,denied\n")


def test_a_row_that_was_imported_without_its_ticket_stays_one_request(desk):
    data = with_cell("Ticket", "T-7").encode()
    import_list(desk, data, "list.csv", mapping=typed("Ticket=ignore"))
    desk.withdraw(desk.list()[0].reference, reason="by phone")
    assert import_list(desk, data, "list.csv").new == 0


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("Identity verified", "No"),
        ("Approved?", "FALSE"),
        ("Withdrawn", "x"),
        ("Access", "TRUE"),
        ("Delete", "nein"),
    ],
)
def test_a_heading_gives_yes_and_no_their_meaning(desk, heading, cell):
    assert f'"{heading}"' in problems(desk, with_cell(heading, cell))


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("Status", "Approved"),
        ("Status", "In progress"),
        ("Verified", "yes"),
        ("Denial reason", ""),
        ("Last access", "2026-01-01"),
        ("Handler", "access@example.org"),
        ("Note", "please delete, she lost access to her phone"),
        ("Note", "cancelled her subscription, and has withdrawn consent"),
        ("Note", "address is correct, will update the ticket"),
    ],
)
def test_a_harmless_column_is_ignored_and_named(desk, heading, cell):
    reading = import_list(desk, with_cell(heading, cell).encode(), "list.csv").reading
    assert (reading.erasures, reading.columns[-1].heading, reading.columns[-1].field) == (
        1,
        heading,
        "ignore",
    )


@pytest.mark.parametrize(
    ("kind", "wordings"),
    [
        ("erasure", "Erasure (Art. 17)|Right to be forgotten|RightToBeForgotten|Delete my data|Löschung"),
        ("erasure", "Droit à l'effacement|DSAR - deletion|deletionrequest|righttobeforgotten|Supresión"),
        ("access", "SAR|DSAR|Subject Access Request|Right to know|Auskunft|Droit d'accès|Art. 15 GDPR"),
        (None, "Do not delete|Erasure (withdrawn)|Access and erasure|Remove from newsletter|Objection|Other"),
        (None, "Delete (newsletter only)|No deletion|Art. 21|Portability|Suppression|Remove me"),
    ],
)
def test_a_kind_is_read_only_if_all_of_it_is_understood(desk, kind, wordings):
    for wording in wordings.split("|"):
        [value] = preview_list(desk, with_cell("kind", wording).encode(), "list.csv").columns[-1].values
        assert value.meaning == kind, wording


def test_another_right_cannot_be_mapped_to_erasure(desk):
    mapping = typed(values=["kind:Objection=erasure"])
    assert "cannot answer" in problems(desk, with_cell("kind", "Objection"), mapping=mapping)


@pytest.mark.parametrize(
    ("law", "read"), [("UK GDPR", "GDPR"), ("DSGVO", "GDPR"), ("CPRA", "CCPA"), ("CCPA/CPRA", "CCPA")]
)
def test_a_law_is_read_by_its_usual_names(desk, law, read):
    import_list(desk, with_cell("Applicable law", law).encode(), "list.csv")
    assert desk.list()[0].regulation == read


@pytest.mark.parametrize(
    "written",
    [
        "2026-12-01T23:59:59.123456-08:00",
        "2026-12-01T09:15:00Z",
        "2026-12-01 09:15:02 +0100",
        "2026-12-01 09:15 CET",
        "2026/12/01 9:15:02 AM GMT+5:30",
        "Tue Dec 1 09:15:02 EST 2026",
        "Dec 1, 2026 at 9:15 p.m. PST",
        "1 Dec 2026 9am",
        "Tue Dec 01 2026 09:15:02 GMT+0100 (Central European Standard Time)",
        "2026-12-01 09:15 Europe/Berlin",
        "1. Dezember 2026, 09:15 Uhr",
        "1er décembre 2026",
        "1 de diciembre de 2026",
        "2026-12-01 09:15 Eastern Time",
        "Tue, 01 Dec 2026 09:15:02 +0000 (UTC)",
        "2026-12-01 09:15:02 +0100 CET",
    ],
)
def test_a_time_stamp_gives_the_day_that_it_shows(written):
    assert read_date(written, None) == date(2026, 12, 1)


def test_a_row_with_no_law_is_said_to_get_the_default(desk):
    done = import_list(desk, with_cell("law", "").encode(), "list.csv", regulation="ccpa")
    assert (desk.list()[0].regulation, done.reading.assumed[-1]) == (
        "CCPA",
        "CCPA applies to 1 row with no regulation.",
    )


def test_a_reference_that_names_another_right_stops_a_list_with_no_kinds(desk):
    assert '"sar"' in problems(desk, with_cell("ref", "SAR-12"))
    assert not problems(desk, with_cell("ref", "DSAR-12"))
    assert not problems(desk, with_cell("ref", "SAR-12"), mapping=typed("ref=reference"))


def test_only_the_missing_column_is_named(desk):
    assert problems(desk, "Export\nEmail,When\na@example.org,2026-01-05").startswith(
        "no column gives the received"
    )
    assert "received" not in problems(desk, "Who;Received\nu;2026-01-05")
    assert not problems(desk, "Wer;Wann\nu;2026-01-05", mapping=typed("Wer=subject_id", "Wann=received"))


def test_all_of_a_rows_faults_are_said_at_once(desk):
    said = problems(desk, "user_id,email,received,kind,law\n*,nobody,2999-01-01,wish,LGPD").lower()
    assert all(
        word in said for word in ("wildcard", "address", "up to today", "kind must", "regulation must")
    )


def test_one_person_may_ask_for_two_rights_under_one_id(desk):
    rows = "user_id,received,kind\nu,2026-01-05,access\nu,2026-01-06,erasure\n"
    assert not problems(desk, rows)
    assert "one value" in problems(desk, f"{rows}u,2026-01-07,erasure")
    assert "no id" in problems(desk, "data subject,received\nCustomer,2026-01-05\nEmployee,2026-01-05")


@pytest.mark.parametrize(
    ("heading", "first", "options", "later"),
    [
        ("Status", "approved", {"take_statuses": ["approved"]}, "escalated"),
        ("Status", "approved", {}, "escalated"),
        ("Wish", "A", {"mapping": typed("Wish=kind", values=["Wish:A=erasure"])}, "B"),
        ("Note", "SAR done", {"mapping": typed("Note=ignore")}, "denied"),
    ],
)
def test_a_kept_mapping_stops_at_what_is_new(desk, tmp_path, heading, first, options, later):
    import_list(desk, with_cell(heading, first).encode(), "list.csv", **options).reading.mapping.save(
        tmp_path / "m"
    )
    kept = ListMapping.load(tmp_path / "m")
    assert not problems(desk, with_cell(heading, first), mapping=kept)
    assert f'"{later}"' in problems(desk, with_cell(heading, later), mapping=kept)
    assert "one value" in problems(desk, with_cell(heading, first) + f"u1,2026-01-06,{first}", mapping=kept)


def test_a_mapping_that_does_not_fit_is_refused(desk):
    text = with_cell("Status", "approved")
    assert "lacks" in problems(desk, text, mapping=typed("Wish=kind"))
    assert "gives values" in problems(desk, text, mapping=typed(values=["Status:approved=access"]))
    assert "spelling" in problems(desk, text, take_statuses=["aproved"])
    with pytest.raises(InvalidInputError, match=r"columns\.Wish"):
        typed("Wish=sort")


def test_a_map_that_gives_everybody_one_id_is_refused():
    with pytest.raises(ListError, match='"user"'):
        map_resolver(b"email,user\na@x.org,yes\nb@x.org,yes\nc@x.org,yes", "users.csv")


def test_a_sheets_cell_with_no_heading_is_checked_too(desk, tmp_path):
    book = Workbook()
    for row in ["user_id", "received"], ["u", "2026-01-05", None, "withdrawn"]:
        book.active.append(row)
    book.save(path := tmp_path / "list.xlsx")
    with pytest.raises(ListError, match='"column 4" says "withdrawn"'):
        import_list(desk, path.read_bytes(), path.name)


def calc(value, kind="string", style="", formula=""):
    typed = {"string": "", "float": f'office:value="{value}"', "date": f'office:date-value="{value}"'}[kind]
    extra = (f' table:style-name="{style}"' if style else "") + (
        f' table:formula="{formula}"' if formula else ""
    )
    shown = f"<text:p>{value}</text:p>"
    return f'<table:table-cell office:value-type="{kind}" {typed}{extra}>{shown}</table:table-cell>'


def spreadsheet(sheets):
    """Return a flat OpenDocument file, so that all of the xlsx is LibreOffice's own work."""
    spaces = {name: name for name in ("office", "table", "text", "style")} | {"number": "datastyle"}
    names = " ".join(f'xmlns:{a}="urn:oasis:names:tc:opendocument:xmlns:{b}:1.0"' for a, b in spaces.items())
    day = "<number:day/><number:text>/</number:text><number:month/><number:text>/</number:text><number:year/>"
    time = "<number:text> </number:text><number:hours/><number:text>:</number:text><number:minutes/>"
    formats = {"day": ("date", day), "time": ("date", day + time)}
    formats["zeros"] = "number", '<number:number number:decimal-places="0" number:min-integer-digits="5"/>'
    styles = "".join(
        f'<number:{kind}-style style:name="n{name}">{parts}</number:{kind}-style>'
        f'<style:style style:name="{name}" style:family="table-cell" style:data-style-name="n{name}"/>'
        for name, (kind, parts) in formats.items()
    )
    tables = "".join(
        f'<table:table table:name="{name}">'
        + "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in rows)
        + "</table:table>"
        for name, rows in sheets.items()
    )
    return (
        f'<?xml version="1.0" encoding="UTF-8"?><office:document {names} office:version="1.2" '
        'office:mimetype="application/vnd.oasis.opendocument.spreadsheet">'
        f"<office:automatic-styles>{styles}</office:automatic-styles>"
        f"<office:body><office:spreadsheet>{tables}</office:spreadsheet></office:body></office:document>"
    )


@pytest.mark.slow
def test_a_workbook_saved_by_libreoffice_imports(desk, tmp_path):
    header = [calc(each) for each in ("Ref", "User ID", "Received", "Type")]
    rows = [
        [calc("Requests in March")],
        [calc("")],
        header,
        [calc("R-1"), calc("00427"), calc("2026-03-04", "date", "day"), calc("Löschung")],
        [calc("R-2"), calc(88, "float", "zeros"), calc("2026-03-05T23:59:00", "date", "time"), calc("SAR")],
        [calc("R-3"), calc(42, "float", formula="=6*7"), calc("6 March 2026"), calc("Delete")],
        [calc("R-4"), calc(123456789012345, "float"), calc("2026-03-07", "date", "day"), calc("Delete")],
    ]
    sheets = {"Notes": [[calc("Ask Ann")]], "March": rows}
    for name, each in {"one": sheets, "two": {**sheets, "April": [header]}}.items():
        (tmp_path / f"{name}.fods").write_text(spreadsheet(each), encoding="utf-8")
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = [program("localc"), profile, "--headless", "--convert-to", "xlsx", "one.fods", "two.fods"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=300)

    import_list(desk, (tmp_path / "one.xlsx").read_bytes(), "one.xlsx")
    assert [(each.subject_id, str(each.received), each.kind) for each in desk.list()] == [
        ("00427", "2026-03-04", "erasure"),
        ("00088", "2026-03-05", "access"),
        ("42", "2026-03-06", "erasure"),
        ("123456789012345", "2026-03-07", "erasure"),
    ]
    two = (tmp_path / "two.xlsx").read_bytes()
    with pytest.raises(InvalidInputError, match="March, April"):
        import_list(desk, two, "two.xlsx")
    assert import_list(desk, two, "two.xlsx", mapping=ListMapping(sheet="March")).known == 4

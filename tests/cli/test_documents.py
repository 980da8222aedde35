from pathlib import Path
from zipfile import ZipFile

import pytest


@pytest.fixture(autouse=True)
def issuer(app):
    with Path("quietus.toml").open("a") as file:
        file.write('[issuer]\nname = "Acme Ltd"\ncontact = "privacy@acme.example"\n')


def test_a_page_is_printed_and_checked(app, quietus):
    number = quietus("forget", "u1", "--json").json["certificate"]["certificate_id"]
    page = quietus("certificate", number).out
    assert "privacy@acme.example" in page
    for text, status in (page, 0), (page.replace("u1", "u2", 1), 1):
        Path("page.html").write_text(text)
        assert quietus("verify-receipt", "page.html", "--key", app.key).status == status


def test_a_page_whose_data_has_come_back_is_not_passed(app, quietus):
    number = quietus("forget", "u1", "--json").json["certificate"]["certificate_id"]
    app.notes.rows["u1"], app.notes.keeps = ["back"], {"u1"}
    still_present = quietus("recheck", "u1", "--timeout", "1").status
    Path("page.html").write_text(quietus("certificate", number).out)
    for flags in [], ["--json"]:
        ran = quietus("verify-receipt", "page.html", "--key", app.key, *flags)
        assert ran.status == still_present != 0
        assert "Not erased: data has come back. Data was found again on" in ran.out + ran.err


def test_an_archive_is_private_and_replaces_nothing(quietus):
    quietus("requests", "add", "R-1", "u1", "--received", "2026-03-05")
    quietus("requests", "add", "R-2", "u2", "--received", "2026-03-06")
    quietus("requests", "run", "--out", "out")
    assert quietus("certificates", "--out", "a.zip", "--received-to", "2026-03-05").status == 0
    with ZipFile("a.zip") as archive:
        assert [name[:3] for name in archive.namelist()] == ["R-1", "R-1", "sum"]
        assert b"Acme Ltd" in archive.read(archive.namelist()[1])
    assert Path("a.zip").stat().st_mode & 0o777 == 0o600
    assert quietus("certificates", "--out", "a.zip").refused(2, "exists")


def test_an_export_is_printed_as_a_page(quietus):
    page = quietus("export", "u2", "--page").out
    assert ("Acme Ltd" in page, "three" in page) == (True, True)


@pytest.mark.parametrize("name", ['name = " "', "name = 1", 'nome = "Acme"'])
def test_an_issuer_needs_a_name(quietus, name):
    Path("quietus.toml").write_text(Path("quietus.toml").read_text().replace('name = "Acme Ltd"', name))
    assert quietus("export", "u2").refused(2, "issuer")

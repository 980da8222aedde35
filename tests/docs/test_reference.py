"""The manual's links lead somewhere, its files load, and it leaves out no setting or variable."""

import json
import re
import tomllib
from typing import get_args

import pytest
from pydantic import BaseModel

from kit import manual
from kit.manual import PAGES, ROOT
from quietus.governance.config import Deployment, Tenant
from quietus.governance.tenants import environment_kept
from quietus.ledger.keyring import KEY_VARIABLES

SOURCE = ("adapters", "cli", "governance", "ledger", "proxy", "wrap")


def links(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", manual.prose(page)):
        yield ((ROOT / page).parent / target).resolve() if target else ROOT / page, heading


def settings_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield name
            yield from settings_in(field.annotation)
    for each in get_args(annotation):
        yield from settings_in(each)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, heading in links(page):
        assert path.exists()
        if heading:
            headings = re.findall(r"^#+ (.+)", manual.prose(path), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_every_page_is_linked_from_the_readme_or_from_contributing():
    linked = {path for page in ("README.md", "CONTRIBUTING.md") for path, _ in links(page)}
    assert set(ROOT.glob("docs/**/*.md")) - linked == set()


@pytest.mark.parametrize("page", manual.pages_with("toml"))
def test_every_toml_block_is_a_configuration(page, tmp_path):
    for block in manual.blocks(page, "toml"):
        (path := tmp_path / "quietus.toml").write_text(block)
        for tenant in tomllib.loads(block).get("tenants", [None]):
            with environment_kept():
                Deployment(path, tenant=tenant)


@pytest.mark.parametrize("page", manual.pages_with("json"))
def test_every_json_block_is_json(page):
    for block in manual.blocks(page, "json"):
        json.loads(block)


def test_every_setting_is_in_the_manual():
    code = [
        each
        for page in PAGES
        for each in (*manual.blocks(page, "toml"), *re.findall(r"`[^`\n]+`", manual.prose(page)))
    ]
    settings = set(settings_in(Tenant))
    assert {"history_db", "tsa_url"} < settings
    assert settings - set(re.findall(r"\w+", " ".join(code))) == set()


def test_the_table_of_variables_has_those_that_the_source_reads():
    source = " ".join(file.read_text() for folder in SOURCE for file in (ROOT / folder).rglob("*.py"))
    table = manual.text("docs/cli.md").partition("## Environment")[2]
    variable = re.compile(r"QUIETUS_[A-Z_]+")
    assert set(variable.findall(table)) == {*variable.findall(source), *KEY_VARIABLES}


def test_some_test_uses_each_example():
    tests = " ".join(file.read_text() for file in (ROOT / "tests").rglob("*.py"))
    examples = [
        *(str(file.relative_to(ROOT)) for file in ROOT.glob("examples/*.*")),
        *(str(file.relative_to(ROOT)) for file in ROOT.glob("examples/*/*.yaml")),
        *(f"dist/{file.stem}.js" for file in ROOT.glob("examples/*/*.ts")),
    ]
    assert [name for name in examples if name not in tests] == []

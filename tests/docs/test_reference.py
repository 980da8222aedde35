"""The manual's links lead somewhere, its index reaches every page, and its files load."""

import json
import re
import tomllib
from collections import Counter

import pytest

from kit import manual
from kit.manual import PAGES, ROOT, SOURCE
from quietus.governance.config.deployment import Deployment

INDEX = "docs/README.md"


def links(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", manual.prose(page)):
        yield ((ROOT / page).parent / target).resolve() if target else ROOT / page, heading


def anchors(page):
    headings = re.findall(r"^#+ (.+)", manual.prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        (path, heading)
        for path, heading in links(page)
        if not path.exists() or (heading and heading not in anchors(path))
    ]
    assert broken == []


def test_the_index_links_to_every_page():
    assert set(ROOT.glob("docs/**/*.md")) - {path for path, _ in links(INDEX)} == {ROOT / INDEX}


def test_the_readme_links_to_the_index():
    assert (ROOT / INDEX, "") in links("README.md")


def test_no_folder_has_more_than_twenty_pages():
    pages = Counter(page.parent for page in ROOT.glob("docs/**/*.md"))
    assert [folder for folder, count in pages.items() if count > 20] == []


def test_a_page_that_the_source_or_an_example_names_exists():
    files = [
        *(file for folder in (*SOURCE, "benchmarks") for file in (ROOT / folder).rglob("*.py")),
        *ROOT.glob("examples/*.*"),
        *ROOT.glob("examples/*/*.yaml"),
    ]
    named = {page for file in files for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert named
    assert named - set(PAGES) == set()


@pytest.mark.parametrize("page", manual.pages_with("toml"))
def test_every_toml_block_is_a_configuration(page, tmp_path):
    for block in manual.blocks(page, "toml"):
        (path := tmp_path / "quietus.toml").write_text(block)
        for tenant in tomllib.loads(block).get("tenants", [None]):
            Deployment(path, tenant=tenant)


@pytest.mark.parametrize("page", manual.pages_with("json"))
def test_every_json_block_is_json(page):
    for block in manual.blocks(page, "json"):
        json.loads(block)


def test_some_test_uses_each_example():
    tests = " ".join(file.read_text() for file in (ROOT / "tests").rglob("*.py"))
    examples = [
        *(str(file.relative_to(ROOT)) for file in ROOT.glob("examples/*.*")),
        *(str(file.relative_to(ROOT)) for file in ROOT.glob("examples/*/*.yaml")),
        *(f"dist/{file.stem}.js" for file in ROOT.glob("examples/*/*.ts")),
    ]
    assert [name for name in examples if name not in tests] == []

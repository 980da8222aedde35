"""The reference for `quietus.toml` has every setting with its default, and every variable."""

import json
import re
from dataclasses import is_dataclass
from typing import get_args

import pytest
from pydantic import BaseModel
from pydantic.dataclasses import dataclass

from kit import manual
from kit.manual import ROOT, SOURCE
from quietus.governance.config.model import Config, Tenant
from quietus.ledger.keys.keyring import KEY_VARIABLES

PAGE = "docs/reference/configuration.md"


def section(heading):
    return manual.prose(PAGE).split(f"\n## {heading}\n")[1].partition("\n## ")[0]


def documented_defaults(heading):
    return dict(re.findall(r"^\| `(\w+)` \| ([^|]+) \|", section(heading), re.MULTILINE))


def fields_in(annotation):
    """Return the fields of every model that the annotation allows, by name."""
    if isinstance(annotation, type) and is_dataclass(annotation):
        return dataclass(annotation, frozen=True).__pydantic_fields__
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation.model_fields
    return {name: field for each in get_args(annotation) for name, field in fields_in(each).items()}


def settings_by_heading():
    """Each table of the file has a section of the page, under the table's name."""
    tenants_own = {*Tenant.model_fields} - {*Config.model_fields} | {"ledger", "journal"}
    settings = {"Top level": {}, "Tenants": {name: Tenant.model_fields[name] for name in tenants_own}}
    for name, field in Config.model_fields.items():
        if table := fields_in(field.annotation):
            settings[name.capitalize()] = table
        else:
            settings["Top level"][name] = field
    return settings


SETTINGS = settings_by_heading()


@pytest.mark.parametrize("heading", SETTINGS)
def test_a_section_lists_exactly_the_settings_of_its_table(heading):
    assert documented_defaults(heading).keys() == SETTINGS[heading].keys()


@pytest.mark.parametrize("heading", SETTINGS)
def test_a_section_gives_each_default(heading):
    documented = documented_defaults(heading)
    for name, field in SETTINGS[heading].items():
        assert (documented[name] == "required") == field.is_required(), name
        if not field.is_required() and field.default is not None:
            assert documented[name] == f"`{json.dumps(field.default)}`", name


def test_the_table_of_variables_has_those_that_the_source_reads():
    source = " ".join(file.read_text() for folder in SOURCE for file in (ROOT / folder).rglob("*.py"))
    variable = re.compile(r"QUIETUS_[A-Z_]+")
    assert set(variable.findall(section("Environment"))) == {*variable.findall(source), *KEY_VARIABLES}

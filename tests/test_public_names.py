"""The public surface is what `__all__` lists, and that is what the manual names."""

import re
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = ("adapters", "cli", "governance", "ledger", "proxy", "wrap")
MANUAL = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
EXAMPLES = "\n".join(file.read_text() for file in ROOT.glob("examples/*.py"))


def exported():
    for file in (file for folder in FOLDERS for file in (ROOT / folder).rglob("*.py")):
        if re.search(r"^__all__\b", file.read_text(), re.MULTILINE):
            parts = file.relative_to(ROOT).with_suffix("").parts
            module = ".".join(["quietus", *parts]).removesuffix(".__init__")
            yield from ((module, name) for name in import_module(module).__all__)


def test_the_manual_names_all_that_is_exported():
    code = " ".join(re.findall(r"```python\n.*?```|(?<!`)`[^`\n]+`", MANUAL, re.DOTALL))
    assert {name for _, name in exported()} - set(re.findall(r"\w+", code)) == set()


def test_all_that_the_manual_and_the_examples_import_is_exported():
    imports = re.findall(
        r"^ *from (quietus[\w.]*) import (\([^)]*\)|[\w, ]+)", MANUAL + EXAMPLES, re.MULTILINE
    )
    named = {(module, name) for module, names in imports for name in re.findall(r"\w+", names)}
    named.update(re.findall(r"`(quietus(?:\.\w+)+)\.(\w+)", MANUAL))
    assert ("quietus.wrap", "wrap") in named
    assert named - set(exported()) == set()


def test_every_error_that_the_manual_names_is_exported():
    errors = {
        name
        for folder in FOLDERS
        for file in (ROOT / folder).rglob("*.py")
        for name in re.findall(r"^class (\w+Error)\b", file.read_text(), re.MULTILINE)
    }
    named = errors & set(re.findall(r"\w+", MANUAL))
    assert "QuietusError" in named
    assert named - {name for _, name in exported()} == set()


def test_each_name_is_exported_from_one_place():
    names = [name for _, name in exported()]
    assert {name for name in names if names.count(name) > 1} == set()

"""Every name that Quietus itself puts under `not_covered` is explained to whoever reads a page."""

import ast
from pathlib import Path

from quietus.governance.receipts.coverage import explained

ROOT = Path(__file__).parents[2]


def names_in(source):
    """Yield the names in each assignment to `not_covered`, and in each function that returns them."""
    for node in ast.walk(ast.parse(source.read_text())):
        match node:
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
                found = [node] if ast.unparse(target).lower().endswith("not_covered") else []
            case ast.FunctionDef(name="_not_covered"):
                found = [each for each in ast.walk(node) if isinstance(each, ast.Yield | ast.YieldFrom)]
            case _:
                continue
        constants = (each.value for top in found for each in ast.walk(top) if isinstance(each, ast.Constant))
        yield from (each for each in constants if isinstance(each, str) and each.isidentifier())


def spelt_out(name):
    return f"{name.replace('_', ' ').capitalize()}."


def test_every_name_of_a_built_in_store_or_of_the_erasure_has_a_sentence():
    sources = [*ROOT.glob("adapters/**/*.py"), *ROOT.glob("governance/erasure/*.py")]
    names = {name for source in sources for name in names_in(source)}
    assert {"backups", "database_server_storage", "rows_declared_to_expire", "debug_logs"} <= names
    assert [name for name in names if explained(name) == spelt_out(name)] == []


def test_a_name_of_the_users_own_is_spelt_out():
    assert explained("the_CRM_export") == "The CRM export."

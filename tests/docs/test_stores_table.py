"""The table of verdicts has a row for each backend that is tested, and for no other."""

from kit import manual, stores_table
from kit.backends.base import kits


def test_each_backend_in_the_table_has_a_kit_and_each_kit_a_row():
    backends = [name for name in stores_table.rows() if not stores_table.is_version(name)]
    assert backends == [kind.name for kind in kits()]


def test_the_page_gives_the_command_that_rewrites_the_table():
    assert stores_table.REWRITE in manual.text("docs/stores/README.md")

"""A restore on record is explained as one, and excuses no rollback that is not on record."""

import shutil
from itertools import count
from pathlib import Path

import pytest

from quietus.ledger import Ledger


class Site:
    def __init__(self, quietus):
        self.quietus, self._names = quietus, count()
        made = quietus("init", "--json").json
        self.folder, self.key = Path(made["ledger"]), quietus("key").out.strip()
        self.grow(2)
        assert quietus("backup", "--out", "backup").status == 0

    def grow(self, entries):
        ledger = Ledger.shared(self.folder)
        for _ in range(entries):
            ledger.commit(lambda transaction: transaction.append("filler", number=next(self._names)))

    def anchor(self):
        return self.quietus("anchor", "--out", "anchors")

    def restore(self):
        assert self.quietus("restore", "backup", "--replace", "--accept-loss").status == 0

    def copy_by_hand(self):
        Ledger.shared(self.folder).close()
        shutil.copytree(self.folder, "copy")

    def roll_back_by_hand(self):
        self.folder.rename("set-aside")
        Path("copy").rename(self.folder)

    def audit(self, *options):
        bundle = f"bundle-{next(self._names)}"
        assert self.quietus("evidence", "--out", bundle).status == 0
        return self.quietus("verify-evidence", bundle, "--key", self.key, "--anchor", "anchors", *options)


@pytest.fixture
def site(quietus):
    return Site(quietus)


def files():
    return {path: path.read_bytes() for path in Path("anchors").iterdir()}


def test_an_audit_names_the_restore_that_dropped_an_anchors_entries(site):
    site.grow(5)
    site.anchor()
    site.restore()
    audit = site.audit()
    assert (audit.status, "records a restore" in audit.out) == (0, True)
    summary = site.audit("--json").json
    assert (summary["attention"]["anchors_lost_in_restore"], summary["unanchored"]) == (1, summary["entries"])


def test_anchoring_goes_on_after_each_restore_and_keeps_the_old_anchors(site, quietus):
    for dropped in 1, 2:
        site.grow(5)
        assert site.anchor().status == 0
        site.grow(1)
        before = files()
        site.restore()
        assert site.audit().refused(1, "records a restore")
        assert site.anchor().status == 0
        assert "Nothing new" in site.anchor().out
        assert before.items() < files().items()
        assert len(site.audit("--json").json["lost_anchors"]) >= dropped
        checked = quietus("verify", "--anchor", "anchors")
        assert (checked.status, "records a restore" in checked.out) == (0, True)


@pytest.mark.parametrize("anchored_before_the_copy", [False, True])
def test_a_restore_does_not_excuse_a_later_rollback(site, quietus, anchored_before_the_copy):
    site.grow(20)
    site.anchor()
    site.restore()
    if anchored_before_the_copy:
        site.anchor()
    site.copy_by_hand()
    site.grow(3)
    assert site.anchor().status == 0
    site.roll_back_by_hand()
    before = files()
    assert site.anchor().refused(1, "rolled back or rewritten")
    assert (site.audit().status, quietus("verify", "--anchor", "anchors").status, files()) == (1, 1, before)

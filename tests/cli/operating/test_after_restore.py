"""What the other answers say of a ledger that was restored."""

from pathlib import Path

import pytest

from kit.stores import Store
from quietus.governance import Governor, provenance
from quietus.ledger import Ledger
from quietus.wrap import wrap


class Site:
    def __init__(self, quietus):
        self.quietus, self.store = quietus, Store()
        self.folder = Path(quietus("init", "--json").json["ledger"])

    def governor(self):
        return Governor(self.folder, {"main": self.store}, keep_content=True)

    def add(self, text, user):
        memory = wrap(self.store, ledger=self.folder, name="main", keep_content=True)
        made = memory.add(text, user_id=user)["results"][0]["id"]
        Ledger.shared(self.folder).flush()
        return made

    def back_up(self):
        assert self.quietus("backup", "--out", "backup").status == 0

    def restore(self):
        assert self.quietus("restore", "backup", "--replace").status == 0
        assert self.quietus("verify").status == 0


@pytest.fixture
def site(quietus, monkeypatch):
    monkeypatch.setenv("QUIETUS_JOURNAL", str(Path("journal").resolve()))
    return Site(quietus)


def test_an_erased_memorys_kept_text_does_not_come_back(site):
    erased, kept = site.add("secret", "u1"), site.add("tea", "u1")
    site.back_up()
    with site.governor() as governor:
        governor.forget_memory(erased)
    site.restore()
    with site.governor() as governor:
        assert "secret" not in str(governor.provenance(erased).to_dict())
        assert "tea" in governor.provenance(kept).versions[0].body


def test_an_erasure_keeps_its_time(site):
    site.add("tea", "u1")
    site.back_up()
    with site.governor() as governor:
        governor.forget("u1")
        at = governor.timeline("u1")[-1].at
    site.restore()
    with site.governor() as governor:
        assert [event.at for event in governor.timeline("u1") if event.type == "receipt"] == [at]
        assert not governor.as_of(at, subject_id="u1").memories


def test_a_lost_write_is_no_drift_and_its_lost_lineage_is_owned_up_to(site):
    source = site.add("own", "u1")
    site.add("tea", "team")
    with site.governor() as governor:
        governor.baseline()
    site.back_up()
    with provenance(derives_from=[source]):
        site.add("summary", "team")
    site.restore()
    with site.governor() as governor:
        [store] = governor.drift().stores
        assert (store.drift, [each.reason for each in store.cannot_tell]) == ([], ["lost_in_restore"])
        governor.baseline()
        site.store.add("behind", user_id="team")
        assert governor.drift().result == "drift"
        assert "lineage_lost_in_restore" in governor.forget("u1", derived=True).not_covered
        assert [e.actor for e in governor.timeline("u1") if e.operation == "lost_in_restore"] == [None]

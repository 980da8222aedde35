"""A release's process knows nothing of rebuilds or seals, so it must be noticed or kept out."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from kit import host
from kit.files.segments import REBUILD
from kit.mem0 import open_mem0, shut
from quietus.adapters.mem0_like import mem0_like
from quietus.governance import Governor
from quietus.wrap import InvalidInputError, wrap

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@contextmanager
def released_process(release, ledger, folder):
    command, pipe = [release.programs / "python", "-P", host.__file__, ledger, folder], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        yield host.Host(process)


def test_a_released_writer_stops_a_rebuild_or_is_reported_and_goes_on_working(release, tmp_path):
    ledger, folder = tmp_path / "ledger", tmp_path / "files"
    folder.mkdir()
    store = mem0_like(host.Files(folder), lambda: False)
    store.scrub_plan = lambda: REBUILD
    with Governor(ledger, {"files": store}) as governor:
        with released_process(release, ledger, folder) as writer:
            assert writer.ask("memory.add('tea', user_id='ann')") == "None"
            assert writer.ask("memory.forget('ann').complete") == "True"
            [report] = governor.scrub()
            assert (report.status, "older Quietus" in report.problem) == ("refused", True)

        with released_process(release, ledger, folder) as unseen:
            store.scrub = lambda: unseen.ask("memory.add('rum', user_id='bob')")
            [report] = governor.scrub()
            assert "let writes in during the rebuild (1)" in report.problem
            assert unseen.ask("memory.forget('bob').complete") == "True"
        receipt = governor.recheck("ann")
        assert receipt.scrubs
        (tmp_path / "receipt.json").write_text(receipt.to_json())
        release.run("verify-receipt", tmp_path / "receipt.json", "--key", governor.ledger.verifier_key)
    release.run("verify", "--ledger", ledger)


def test_a_release_does_not_open_a_ledger_that_has_sealed_a_store(release, tmp_path):
    raw, ledger = open_mem0(tmp_path / "mem0"), tmp_path / "ledger"
    wrap(raw, ledger=ledger)
    release.run("verify", "--ledger", ledger)
    wrap(raw, ledger=ledger, seal=True)
    program = (
        f"from quietus.wrap import wrap; from kit.stores import Store; wrap(Store(), ledger={str(ledger)!r})"
    )
    tests = {**os.environ, "PYTHONPATH": str(Path(host.__file__).parents[1])}
    done = subprocess.run(
        [release.programs / "python", "-Pc", program], env=tests, capture_output=True, text=True
    )
    assert (done.returncode, "Upgrade Quietus" in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize("rule", ["restriction", "scope", "subject_fields"])
def test_a_running_release_stops_a_rule_it_would_ignore_and_none_opens_the_ledger_after(
    release, tmp_path, rule
):
    ledger, folder, raw = tmp_path / "ledger", tmp_path / "files", open_mem0(tmp_path / "mem0")
    folder.mkdir()

    def lay_down():
        fields = ["actor_id"] if rule == "subject_fields" else []
        with Governor(ledger, {"mem0": raw}, subject_fields=fields) as governor:
            if rule == "scope":
                governor.forget("monday", scope="run_id")
            elif rule == "restriction":
                governor.restrict("ann", reason="Art. 18")
            else:
                governor.forget("bob", timeout=1)

    with released_process(release, ledger, folder) as writer:
        assert writer.ask("memory.add('tea', user_id='ann')") == "None"
        with pytest.raises(InvalidInputError, match="older Quietus"):
            lay_down()
    release.run("verify", "--ledger", ledger)
    lay_down()
    shut(raw)
    done = subprocess.run(
        [release.programs / "quietus", "verify", "--ledger", ledger], capture_output=True, text=True
    )
    assert (bool(done.returncode), "Upgrade Quietus" in done.stderr) == (True, True), done.stderr

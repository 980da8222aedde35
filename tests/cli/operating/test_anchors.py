import shutil
import time
from base64 import b64decode
from hashlib import sha512
from pathlib import Path

import pytest

from kit.api import api_client
from kit.servers.tsa import authority, make_root, openssl
from quietus.governance.anchors.timestamps import Authority
from quietus.governance.backoff import backoff_attempts
from quietus.governance.config.deployment import Deployment
from quietus.ledger import NotGenuineError
from quietus.ledger.tlog.checkpoint import Checkpoint
from quietus.ledger.tlog.tree import is_consistent
from quietus.proxy.schedule import Schedule


@pytest.fixture
def tsa(tmp_path_factory):
    with authority(tmp_path_factory.mktemp("tsa")) as server:
        server.flags = ["--out", "kept", "--tsa-url", server.url, "--tsa-cert", server.root]
        yield server


def kept(pattern="*"):
    return sorted(Path("kept").glob(pattern))


def configure(text):
    with open("quietus.toml", "a") as file:
        file.write(text)


def test_an_idle_ledger_neither_grows_nor_adds_files(quietus, app, tsa):
    before = quietus("checkpoint").out
    assert [quietus("anchor", *tsa.flags, "--json").json[0]["new"] for _ in range(2)] == [True, False]
    checkpoint, stamp = kept()
    assert (quietus("checkpoint").out, checkpoint.read_text(), len(tsa.queries)) == (before, before, 1)
    assert b"OK" in openssl(".", "ts -verify -data", checkpoint, "-in", stamp, "-CAfile", tsa.root)


def test_verify_says_what_was_checked_across_a_key_rotation(quietus, app, tsa):
    quietus("forget", "u1")
    quietus("anchor", "--out", "kept")
    assert quietus("keys", "rotate", "signing").status == 0
    [last] = quietus("anchor", *tsa.flags, "--json").json
    quietus("forget", "u2")
    verify = "verify", "--key", app.key, "--anchor", "kept"
    report = quietus(*verify, "--tsa-cert", tsa.root, "--json").json
    assert report["ok"]
    assert report["unanchored_entries"] == report["entries"] - last["entries"] > 0
    assert [each["time_stamp"] for each in report["anchor_files"]] == ["none", "checked"]
    said = quietus(*verify).out
    assert f"newer than the latest anchor: {report['unanchored_entries']}." in said
    assert "NOT checked: 1" in said
    assert f"no time stamp: 1 ({kept()[0]})" in said
    assert "Time stamps checked: 1" in quietus(*verify, "--tsa-cert", tsa.root).out


def test_a_rollback_or_a_fork_fails_verification_and_is_not_anchored_over(quietus, app):
    shutil.copytree("ledger", "old")
    quietus("forget", "u1")
    quietus("anchor", "--out", "kept")
    for kind in ["rolled_back", "forked"]:
        assert quietus("anchor", "--out", "kept", "--ledger", "old").refused(1, "does not extend")
        ran = quietus("verify", "--anchor", "kept", "--ledger", "old", "--json")
        assert (ran.status, ran.json["faults"][0]["kind"], len(kept())) == (1, kind, 1)
        for subject in ["u2", "u3"]:
            quietus("forget", subject, "--ledger", "old")
    quietus("init", "--config", "other.toml", "--ledger", "other")
    assert quietus("anchor", "--out", "kept", "--ledger", "other").refused(1, "another ledger")


def test_nothing_to_check_is_never_a_pass(quietus, app, tsa):
    Path("kept/2026").mkdir(parents=True)
    Path("kept/.DS_Store").touch()
    assert quietus("verify", "--anchor", "kept").refused(2, "holds no checkpoint")
    assert quietus("verify", "--anchor", "").refused(2, "empty")
    Path("kept/2026/Monday.TXT").write_text(quietus("checkpoint").out)
    assert quietus("verify", "--anchor", "kept", "--json").json["anchors"] == 1
    assert quietus("verify", "--anchor", "kept", "--tsa-cert", tsa.root).refused(2, "nothing to check")
    assert quietus("verify", "--anchor", "kept", "--tsa-cert", "quietus.toml").refused(2, "PEM")
    Path("kept/emptied").touch()
    assert quietus("verify", "--anchor", "kept").refused(2, "emptied is not a checkpoint")


@pytest.mark.slow
def test_a_time_stamp_must_be_the_authoritys_and_its_checkpoints(quietus, app, tsa, tmp_path):
    for subject in ["u1", "u2"]:
        quietus("forget", subject)
        quietus("anchor", *tsa.flags)
    first, first_stamp, second, second_stamp = kept()
    verify = "verify", "--anchor", "kept", "--tsa-cert"
    first.write_text(first.read_text(), "utf-8-sig", newline="\r\n")
    assert quietus(*verify, tsa.root).status == 0
    assert quietus(*verify, make_root(tmp_path)).refused(1, "certificate")
    assert quietus(*verify, tsa.root.with_name("leaf.pem")).refused(1, "authority's root")
    shutil.copy(first_stamp, second_stamp)
    assert quietus(*verify, tsa.root).refused(1, "Mismatch between messages")
    second.unlink()
    assert quietus("verify", "--anchor", "kept").refused(1, "checkpoint that is missing")


@pytest.mark.slow
def test_no_damaged_time_stamp_crashes_the_check_or_gives_another_time(tsa):
    trusted = Authority(tsa.root)
    stamp = trusted.stamp(tsa.url, b"note")
    at, refusals = trusted.check(stamp, b"note"), 0
    for index, byte in enumerate(stamp):
        try:
            assert trusted.check(stamp[:index] + bytes([byte ^ 1]) + stamp[index + 1 :], b"note") == at
        except NotGenuineError:
            refusals += 1
    assert refusals > 0.9 * len(stamp)


@pytest.mark.slow
def test_a_bad_answer_is_not_kept_and_the_next_run_makes_up_for_it(quietus, app, tsa, tmp_path):
    honest, note = tsa.answer, quietus("checkpoint").out.encode()
    replayed = honest(openssl(".", "ts -query -sha512 -cert", stdin=note))
    for words, answer in {
        "Nonce mismatch": lambda _: replayed,
        "Mismatch between messages": lambda query: honest(query.replace(sha512(note).digest(), bytes(64))),
        "no time stamp was granted": lambda _: honest(openssl(".", "ts -query -sha1", stdin=note)),
        "not an RFC 3161 response": lambda _: b"<html>",
        "too large": lambda _: bytes(1_000_001),
    }.items():
        tsa.answer = answer
        assert quietus("anchor", *tsa.flags).refused(1, words), words
    tsa.answer = honest
    assert quietus("anchor", *tsa.flags[:-1], make_root(tmp_path)).refused(1, "certificate")
    assert [path.suffix for path in kept()] == [".checkpoint"]
    assert quietus("anchor", *tsa.flags).status == 0
    assert [path.suffix for path in kept()] == [".checkpoint", ".tsr"]


def test_one_failing_place_holds_up_no_other(quietus, app, tsa, tmp_path, monkeypatch):
    assert quietus("anchor").refused(2, "--out")
    assert quietus("anchor", *tsa.flags[:4]).refused(2, "both its URL and its certificate")
    assert quietus("anchor", *tsa.flags[2:]).refused(2, "--out")
    configure('[[anchors]]\nfolder = "unmounted/anchors"\n[[anchors]]\nfolder = "kept"\n')
    monkeypatch.chdir("ledger")
    ran = quietus("anchor", "--config", "../quietus.toml", "--json")
    assert (ran.status, ["error" in each for each in ran.json]) == (1, [True, False])
    assert Path(ran.json[1]["file"]).parent == tmp_path / "kept"


@pytest.mark.slow
def test_the_schedule_anchors_what_is_new(quietus, app, tsa):
    configure(f'[[anchors]]\nfolder = "kept"\ntsa_url = "{tsa.url}"\ntsa_cert = "{tsa.root}"\n')
    configure("[schedule]\nanchors_seconds = 0.01\n")
    deployment = Deployment()
    with deployment.governor() as governor, Schedule(governor, deployment.config):
        assert any(kept("*.tsr") for _ in backoff_attempts(time.monotonic() + 30))
        governor.forget("u1")
        head = governor.ledger.checkpoint()
        stamped = (
            path.with_suffix("") for _ in backoff_attempts(time.monotonic() + 30) for path in kept("*.tsr")
        )
        assert any(path.read_text() == head for path in stamped)
    report = quietus("verify", "--anchor", "kept", "--tsa-cert", tsa.root, "--json").json
    assert (report["ok"], report["unanchored_entries"]) == (True, 0)


def test_anyone_can_fetch_the_proof_that_the_log_extends_an_anchor(app, tmp_path):
    with api_client(tmp_path, {"notes": app.notes}) as api:
        del api.headers["authorization"]
        points = []
        for subject in ["u1", "u2", "u3"]:
            api.governor.forget(subject)
            points.append(Checkpoint.open(api.get("checkpoint").text, api.governor.ledger.trusted))
        old, middle, new = points
        for to, point, note in [("", new, api.get("checkpoint").text), (f"&to={middle.size}", middle, None)]:
            body = api.get(f"consistency?from={old.size}{to}").json()
            assert (body["from"], body["to"], body["checkpoint"]) == (old.size, point.size, note)
            assert is_consistent(old.size, point.size, [*map(b64decode, body["proof"])], old.root, point.root)
        for query in ["", "from=0", "from=x", "from=3&to=2", f"from={new.size + 1}", f"from=1&to={2**70}"]:
            assert api.get(f"consistency?{query}").status_code == 422

"""The npm package `mem0ai` and the TypeScript example, through the sidecar, on a simulated Platform."""

import json

import pytest

from kit import node
from kit.sidecar import sidecar
from kit.simulators.mem0_platform import KEY, Platform
from quietus.ledger import Ledger

pytestmark = pytest.mark.slow

SESSION = """
import { MemoryClient } from "mem0ai";
const client = new MemoryClient({ apiKey: process.env.KEY, host: process.env.URL });
const seen = [], filters = { user_id: "u1" };
const see = async (call) => seen.push(await call.catch((error) => [error.name, error.message]));
for (const content of ["tea", "teal", "team"])
  await see(client.add([{ role: "user", content }], { userId: "u1" }));
await see(client.search("tea", { filters }));
const [a, b, c] = seen.at(-1).results.map((row) => row.id);
await see(client.update(a, { text: "coffee" }));
await see(client.batchDelete([b]));
await see(client.delete(c));
await see(client.get(c));
await see(client.getAll({ filters }));
await see(client.deleteAll({ userId: "u1" }));
await see(client.getAll({ filters }));
console.log(JSON.stringify(seen));
"""

VERIFY = """
import { verifyReceipt } from "quietus";
const verdicts = await Promise.all(JSON.parse(process.env.CASES).map(([receipt, key, subjectId]) =>
  verifyReceipt(receipt, key, { subjectId }).then(() => "genuine", (error) => error.code)));
console.log(JSON.stringify(verdicts));
"""


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = node.project(tmp_path_factory.mktemp("node") / "example")
    node.install_package(folder.parent)
    built = node.run(folder, "node_modules/typescript/bin/tsc", "--strict")
    assert built.returncode == 0, built.stdout
    return folder


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.setenv("MEM0_API_KEY", KEY)
    with Platform(survives=()) as platform:
        store = {"kind": "mem0-platform", "url": platform.url, "api_key_env": "MEM0_API_KEY"}
        with sidecar(tmp_path, {"main": store}) as running:
            yield platform, running


def output(folder, script, **environment):
    ran = node.run(folder, "--input-type=module", "-e", script, **environment)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def run_example(example, running):
    key = running.governor.ledger.verifier_key
    return node.run(
        example, "dist/forget.js", QUIETUS_URL=running.url, QUIETUS_TOKEN=running.admin_token, QUIETUS_KEY=key
    )


def test_the_npm_sdk_sees_what_it_sees_without_quietus(example, served):
    _, running = served
    with Platform(survives=()) as bare:
        expected = output(example, SESSION, KEY=KEY, URL=bare.url)
    assert output(example, SESSION, KEY=KEY, URL=running.url) == expected
    assert [row["memory"] for row in expected[-3]["results"]] == ["coffee"]
    writes = [entry["effect"] for entry in running.governor.ledger.entries() if entry["type"] == "write"]
    assert writes == ["write"] * 3 + ["update", "delete", "delete", "delete_subject"]


def test_the_npm_sdk_reports_a_fence_and_the_store_gets_no_add(example, served):
    platform, running = served
    running.governor.forget("u1")
    script = SESSION.partition('await see(client.search("tea"')[0] + "console.log(JSON.stringify(seen));"
    seen = output(example, script, KEY=KEY, URL=running.url)
    assert ["this subject was forgotten" in message for _, message in seen] == [True] * 3
    assert platform.count("POST /v3/memories/add/") == 0


def test_the_example_verifies_a_certificate_and_no_forgery(example, served, tmp_path):
    platform, running = served
    ran = run_example(example, running)
    assert ran.returncode == 0, ran.stderr
    assert not platform.ours.holds("Berlin")
    receipt, key = json.loads(ran.stdout), running.governor.ledger.verifier_key
    certificate = receipt["certificate"]
    subject, moved = certificate["subject_id"], certificate["proof"].replace("\nindex ", "\nindex 1")
    cases = [
        [receipt, key, subject],
        [receipt, key, "u2"],
        [receipt, Ledger(tmp_path / "other").verifier_key, subject],
        [{**receipt, "not_covered": []}, key, subject],
        [{**receipt, "certificate": {**certificate, "proof": moved}}, key, subject],
    ]
    expected = ["genuine", "other_subject", "other_key", "changed", "changed"]
    assert output(example, VERIFY, CASES=json.dumps(cases)) == expected


def test_the_example_fails_if_a_copy_remains(example, served):
    platform, running = served
    platform.survives = {"events"}
    ran = run_example(example, running)
    assert (ran.returncode, json.loads(ran.stdout)["verdict"]) == (1, "still_present")

"""The tarball of `npm pack`, in an empty project: it type-checks, and works against a real sidecar."""

import json
import re
import sys
import types

import pytest

from kit import manual, node
from kit.endpoint import endpoint
from kit.sidecar import free_port, sidecar
from kit.stores import Store
from quietus.governance.auth import Access, Role

pytestmark = pytest.mark.slow

TYPES = """
import type { Callback, Quietus } from "quietus";
import { verifyReceipt } from "quietus/verifier";

export async function uses(quietus: Quietus, event: Callback): Promise<string[]> {
  const receipt = await quietus.forget({ subject_id: "u1" });
  await verifyReceipt(receipt, "key");
  await quietus.api.POST("/v1/wrap/requests", { body: { reference: "R-1", subject_id: "u1" } });
  await quietus.api.POST("/v1/wrap/requests/import", { body: new Blob() });
  // @ts-expect-error
  await quietus.forget({ subject: "u1" });
  // @ts-expect-error
  await quietus.api.GET("/v1/wrap/no-such-route");
  // @ts-expect-error: a receipt may lack the field.
  receipt.key_rotations.length;
  const { stores } = await quietus.export({ subject_id: "u1" });
  const told = event.type === "request.status_changed" ? event.data.due : event.data.receipt;
  return [stores[0].copies[0].name, told];
}
"""
PRELUDE = """
import { inspect } from "node:util";
import { Quietus, verifyReceipt } from "quietus";
import { erase } from "./guide0.js";
import { certificatePage } from "./guide1.js";
const { url, token, key, ...given } = JSON.parse(process.env.GIVEN);
const quietus = new Quietus({ url, token });
const failure = async (call) => {
  try { await call(); } catch (error) { return [error.name, error.code, error.status ?? null]; }
};
"""
AWKWARD_IDS = ["a/b", "../key", "a?b=c&scope=d#e", "50%2F +", "$& {reference}", "Zoë 李"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The guide's code and `TYPES` are compiled, with the package's own declarations checked too."""
    node.install_package(folder := tmp_path_factory.mktemp("project"))
    guide = {f"guide{n}.ts": code for n, code in enumerate(manual.blocks("docs/guides/typescript.md", "ts"))}
    for name, code in (files := {**guide, "types.ts": TYPES}).items():
        (folder / name).write_text(code)
    options = ["--strict", "--skipDefaultLibCheck", "--target", "es2022", "--module", "nodenext"]
    built = node.run(folder, node.compiler(), *options, *files)
    assert built.returncode == 0, built.stdout
    return folder


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        store = Store()
        patch.setitem(sys.modules, "typescript_app", types.SimpleNamespace(open=lambda: store))
        stores = {"main": {"kind": "python", "factory": "typescript_app:open"}}
        with sidecar(tmp_path_factory.mktemp("sidecar"), stores, log_requests=False) as running:
            yield store, running


@pytest.fixture
def run(project, served):
    """Return what the body of an async function returns."""
    _, running = served
    known = {"url": running.url, "token": running.admin_token, "key": running.governor.ledger.verifier_key}

    def result_of(body, **given):
        script = f"{PRELUDE} console.log(JSON.stringify(await (async () => {{ {body} }})()));"
        ran = node.run(project, "--input-type=module", "-e", script, GIVEN=json.dumps(known | given))
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    return result_of


def test_it_erases_and_verifies(run, served):
    seen = run("""
        const ada = { subject_id: "ada" };
        for (const subject_id of ["ada", "bob"]) await quietus.add({ subject_id, text: "tea" });
        const found = [
          (await quietus.search({ ...ada, query: "tea" })).length,
          (await quietus.preview(ada)).data_found,
          (await quietus.export(ada)).stores[0].copies[0].rows[0].memory,
        ];
        const erased = [await erase(url, token, key, "ada"), await erase(url, token, key, "nobody")];
        const id = (await quietus.recheck(ada)).follows;
        const page = await verifyReceipt(await certificatePage(quietus, id), key, { subjectId: "ada" });
        const forged = { ...(await quietus.receipt(id)), data_found: false };
        const once = async () => (await quietus.forget(ada, { idempotencyKey: "k" })).certificate.proof;
        return [found, erased, page.provesErasure, await failure(() => verifyReceipt(forged, key)),
          (await once()) === (await once())];
    """)
    assert seen == [[1, True, "tea"], [True, False], True, ["NotGenuineError", "changed", None], True]
    assert {"ada", "bob"} & {row["user_id"] for row in served[0].rows.values()} == {"bob"}


def test_data_that_remains_is_an_error_with_a_genuine_receipt(run, served, monkeypatch):
    monkeypatch.setattr(served[0], "lie", True)
    seen = run("""
        await quietus.add({ subject_id: "lovelace", text: "tea" });
        const error = await quietus.forget({ subject_id: "lovelace", timeout: 0.2 }).catch((error) => error);
        const { provesErasure } = await verifyReceipt(error.receipt, key, { subjectId: "lovelace" });
        return [error.name, error.code, provesErasure, inspect(error).includes("lovelace")];
    """)
    assert seen == ["NotVerifiedError", "still_present", False, False]


def test_ids_stay_text_in_paths_and_queries(run):
    script = """
        const seen = [], { api } = quietus, headers = { "content-type": "text/csv" };
        for (const id of given.ids) {
          await api.POST("/v1/wrap/forget/{subject_id}", { params: { path: { subject_id: id } } });
          const { data } = await api.GET("/v1/wrap/receipts", { params: { query: { subject_id: id } } });
          seen.push(...data.map((each) => each.certificate.subject_id));
        }
        const body = new Blob([`reference,subject_id,received\\nR/1?,eve,${new Date().toISOString()}\\n`]);
        await api.POST("/v1/wrap/requests/import", { body, headers });
        const params = { path: { reference: "R/1?" } };
        return [...seen, (await api.GET("/v1/wrap/requests/{reference}", { params })).data.reference];
    """
    assert run(script, ids=AWKWARD_IDS) == [*AWKWARD_IDS, "R/1?"]


def test_a_call_that_would_not_arrive_as_given_is_never_sent(run):
    script = """
        const inPath = (subject_id) => () =>
          quietus.api.POST("/v1/wrap/forget/{subject_id}", { params: { path: { subject_id } } });
        return Promise.all([
          ...["", ".", "..", "\\ud800", undefined, ["a", "b"], 2 ** 53].map(inPath),
          ...[2 ** 53, NaN, 1n].map((subject_id) => () => quietus.forget({ subject_id })),
          ...[undefined, "", "127.0.0.1:8000", `${url}?a`].map((url) => () => new Quietus({ url })),
          () => new Quietus({ url, token: "two\\nlines" }),
        ].map(failure));
    """
    with endpoint() as receiver:
        assert run(script, url=receiver.url) == [["QuietusError", "invalid_input", None]] * 15
    assert receiver.calls.empty()


def test_each_failure_has_its_code(run):
    script = """
        const forget = (url, token, options) => () =>
          new Quietus({ url, token }).forget({ subject_id: "x" }, options);
        return Promise.all([
          forget(url, "wrong"),
          () => quietus.receipt("none"),
          () => quietus.forget({ subject_id: "x", dry_run: true }),
          ...given.others.map((other) => forget(other)),
          forget(url, token, { signal: AbortSignal.abort() }),
        ].map(failure));
    """
    with endpoint(307) as moved, endpoint(200, b"<html>") as page:
        seen = run(script, others=[moved.url, page.url, f"http://127.0.0.1:{free_port()}"])
    assert seen == [
        ["QuietusError", "unauthenticated", 401],
        ["QuietusError", "not_found", 404],
        *(["QuietusError", "unexpected_answer", status] for status in (200, 307, 200)),
        ["NoAnswerError", "no_answer", None],
        ["AbortError", 20, None],
    ]
    assert moved.calls.qsize() == 1


def test_an_erasure_that_waits_gives_the_id_to_approve(run, served):
    governor, script = (
        served[1].governor,
        """
        await quietus.add({ subject_id: "grace", text: "tea" });
        const { name, approvalId } = await quietus.forget({ subject_id: "grace" }).catch((error) => error);
        const params = { path: { approval_id: approvalId } };
        const second = new Quietus({ url, token: given.second });
        const { data } = await second.api.POST("/v1/wrap/approvals/{approval_id}/approve", { params });
        return [name, data.verdict];
    """,
    )
    governor.approvals.turn_on()
    try:
        seen = run(script, second=Access(governor.ledger).create("second", Role.ADMIN))
    finally:
        governor.approvals.turn_off()
    assert seen == ["ApprovalPendingError", "verified"]


def test_the_package_has_the_pages_verifier_and_the_sidecars_routes(project, run):
    installed = project / "node_modules" / "quietus"
    assert (installed / "dist/generated/verifier.mjs").read_bytes() == node.VERIFIER.read_bytes()
    served = run("return (await fetch(`${url}/v1/wrap/openapi.json`)).json();")
    assert json.loads((installed / "dist/openapi.json").read_bytes()) == served
    assert json.loads((installed / "package.json").read_bytes())["version"] == served["info"]["version"]


@pytest.mark.parametrize("folder", ["typescript", "examples/typescript"])
def test_no_lock_file_says_where_a_package_came_from(folder):
    assert not re.search(r'"resolved"|"file:', manual.text(f"{folder}/package-lock.json"))

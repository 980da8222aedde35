"""Every route is called on a real sidecar, and each field of its response is looked up in the OpenAPI."""

import re
import sys
import time
import types
from datetime import date

import httpx
import pytest

from kit.mem0 import open_mem0, shut
from kit.sidecar import sidecar
from kit.simulators.fides import PrivacyRequest
from quietus.governance.auth import Access, Role
from quietus.governance.backoff import backoff_attempts


def undeclared(value, schema, components):
    """Return the fields of a JSON value, at any depth, that its schema does not declare."""
    if "$ref" in schema:
        schema = components[schema["$ref"].rpartition("/")[2]]
    if "anyOf" in schema:
        options = [each for each in schema["anyOf"] if each.get("type") != "null"]
        return min((undeclared(value, each, components) for each in options), key=len)
    if isinstance(value, list):
        return {name for each in value for name in undeclared(each, schema.get("items", {}), components)}
    if not isinstance(value, dict) or "properties" not in schema:
        return set()  # A scalar, or a part that is declared to be free-form, such as a store's own rows.
    declared = schema["properties"]
    inner = (undeclared(value[name], declared[name], components) for name in value.keys() & declared)
    return {f"{schema['title']}.{name}" for name in value.keys() - declared}.union(*inner)


def call_the_other_rights(api, post):
    zoe, terms = {"subject_id": "zoe"}, {"terms": ["Zoe"]}
    [own] = post("add", **zoe, text="sails")["upstream"]["results"]
    post("add", subject_id="yan", text="met Zoe")
    post("restrict", **zoe, reason="dispute")
    api.get("restrictions")
    post("unrestrict", **zoe)
    post("reads", **zoe)
    post("inferred", **zoe)
    post("inferred/review", **zoe, decisions={})
    post("mentions/batch", people=[zoe | terms])
    hits = post("mentions", **zoe, **terms)["mentions"]
    keep = {hit["key"]: {"action": "keep", "reason": "a namesake"} for hit in hits}
    review = post("mentions/review", **zoe, **terms, decisions=keep)
    api.get(f"mentions/kept/{review.get('detail', review)['certificate']['certificate_id']}")

    for kind in ("correction", "memories", "mentions", "erasure"):
        post("requests", **zoe, reference=kind, kind=kind, name="Zoe")
    post("requests/memories", reference="correction")
    post("requests/answer/correction", reference="correction", memory_id=own["id"], text="rows")
    post("requests/answer/memories", reference="memories", memory_ids=[own["id"]])
    post("requests/mentions", references=["mentions"])
    post("requests/answer/mentions", reference="mentions", decisions=keep)
    post("requests/inferred", reference="erasure")


def call_every_route(api, memory):
    def post(path, **body):
        return api.post(path, json=body).json()

    [source] = post("add", subject_id="ada", text="keeps bees", tags=["case"])["upstream"]["results"]
    post("add", subject_id="bob", text="knows a beekeeper", derives_from=[source["id"]])
    post("add", subject_id="eve", text="old", tags=["brief"])
    [single] = post("add", subject_id="eve", text="single")["upstream"]["results"]
    post("cite", results=post("search", subject_id="ada", query="bees")["upstream"])
    post("provenance", memory_id=source["id"])
    post("as-of", subject_id="ada", at="2100-01-01")
    post("export", subject_id="ada")
    post("correct", memory_id=single["id"], text="married", expected="single")
    post("correct", memory_id=single["id"], text="widowed", expected="single")
    post("find-memories", subject_id="eve", query="married")
    post("forget-memories", subject_id="eve", memory_ids=[single["id"]])
    post("forget-memory", memory_id=single["id"])
    post("retention")
    call_the_other_rights(api, post)

    hold = post("holds", tag="case", reason="dispute")
    api.get("holds")
    post("forget", subject_id="ada", dry_run=True)
    post("forget", subject_id="ada")
    api.delete(f"holds/{hold['id']}")

    post("requests", reference="copy", subject_id="ada", kind="access")
    post("requests/export", reference="copy")
    post("requests", reference="erase", subject_id="ada")
    post("requests/run", references=["erase"], dry_run=True)
    post("requests/run", references=["erase"])
    [certificate] = post("requests/status", reference="erase")["receipts"]
    api.post(f"receipts/{certificate}/certificate", json={"subject_id": "ada"})
    for row in ("typo,,never", f"typo,nobody,{date.today()}"):
        api.post("requests/import", content=f"reference,subject_id,received\n{row}\n")
        api.post("requests/import/preview", content=f"reference,subject_id,received\n{row}\n")
    api.post("requests/map", content="email,id\nnobody@example.org,u0\n")
    api.put("list-mappings/portal", json={"columns": {"Wish": "kind"}})
    api.get("list-mappings")
    api.delete("list-mappings/portal")
    post("requests/resolve", reference="typo", subject_ids=["stranger"])
    post("requests/extend", reference="typo", reason="complex")
    post("requests/run", references=["typo"])
    post("requests/close", reference="typo")
    for verb in ("reopen", "withdraw", "reopen", "refuse", "reopen"):
        post(f"requests/{verb}", reference="typo", reason="a reason")
    post("requests/correct", reference="typo", regulation="CCPA")
    post("requests/history", reference="typo")
    post("requests/search", text="typo")
    post("fides", **PrivacyRequest(("consent",), {}).body())
    batch = post("request-batch")["id"]
    for _ in backoff_attempts(time.monotonic() + 60):
        if api.get("request-batch").json()["progress"]["phase"] == "previewed":
            break
    post("request-batch/confirm", id=batch)
    post("request-batch/stop", id=batch)

    post("stores/check")
    post("stores/purge-orphans")
    post("scrub")
    post("seal")
    post("stores/retire-dead")
    api.post("stores/retire", json={"instance": api.get("stores").json()[0]["instance"]})
    post("recheck/ada")
    post("recheck", subject_id="ada")
    memory.add("came back", user_id="ada", infer=False)
    post("recheck", subject_id="ada")
    post("forget/ada")
    post("timeline", subject_id="ada")
    post("receipts", subject_id="ada")
    post("readmit", subject_id="ada")
    post("readmit/ada")
    for path in (
        *("requests", "requests/erase", "receipts?subject_id=ada", "receipts/unknown"),
        *(f"receipts/{certificate}", f"receipts/{certificate}/certificate", "certificates"),
        "check",
        *("attention", "all-receipts", "key", "checkpoint", "consistency?from=1", "ready", "metrics"),
        *(api.base_url.join("/v1/audit/verify"), api.base_url.join("/healthz")),
    ):
        api.get(path)
    post("unseal")


def decide_as_a_second_person(api, governor):
    governor.approvals.turn_on()
    second = {"authorization": f"Bearer {Access(governor.ledger).create('second', Role.ADMIN)}"}
    for decision in ("decline", "approve"):
        waiting = api.post("forget/bob").headers["quietus-approval"]
        api.get("approvals")
        api.post(f"approvals/{waiting}/{decision}", headers=second)


@pytest.mark.slow
def test_no_response_has_a_field_that_its_schema_lacks(tmp_path, monkeypatch):
    memory, replies = open_mem0(tmp_path / "mem0"), []
    monkeypatch.setitem(sys.modules, "fields_app", types.SimpleNamespace(open=lambda: memory))
    stores = {
        "main": {"kind": "python", "factory": "fields_app:open", "seal": True, "subject_fields": ["actor_id"]}
    }
    rules = [{"older_than_days": 1e-9, "tag": "brief"}]
    with (
        sidecar(
            tmp_path, stores, retention=rules, fides={"url": "http://127.0.0.1"}, log_requests=False
        ) as running,
        httpx.Client(base_url=f"{running.url}/v1/wrap", headers=running.admin, timeout=60) as api,
    ):
        openapi = api.get("openapi.json").json()
        api.event_hooks["response"] = [replies.append]
        call_every_route(api, memory)
        decide_as_a_second_person(api, running.governor)
    shut(memory)

    routes = {(method, path) for path, methods in openapi["paths"].items() for method in methods}
    succeeded, missing = set(), set()
    for reply in replies:
        [(method, path)] = [
            (method, path)
            for method, path in routes
            if method == reply.request.method.lower()
            and re.fullmatch(re.sub(r"{\w+}", "[^/]+", path), reply.url.path)
        ]
        if reply.is_success:
            succeeded.add((method, path))
        if reply.headers["content-type"] == "application/json":
            response = openapi["paths"][path][method]["responses"][str(reply.status_code)]
            schema = response["content"]["application/json"]["schema"]
            assert schema.get("additionalProperties") is not True, f"{path} names none of its fields"
            missing |= undeclared(reply.json(), schema, openapi["components"]["schemas"])
    succeeded.add(("post", "/v1/wrap/vendor-request"))  # It needs a hosted store: see test_vendor.py.
    succeeded.add(("post", "/v1/wrap/requests/answer/inferred"))  # A group chat: see test_desk_doors.py.
    assert succeeded == routes, "call each new route in call_every_route"
    assert missing == set()

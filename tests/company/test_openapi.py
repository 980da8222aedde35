"""Real callbacks, exports, receipts and refusals fit the OpenAPI document, with no field undeclared."""

import json
import sys
import types

import httpx
import jsonschema_rs
import pytest

from kit.api import api_client
from kit.endpoint import endpoint
from kit.mem0 import open_mem0, shut
from kit.sidecar import sidecar
from kit.stores import Store
from quietus.adapters.calls import Call, Effect, Outcome, Status
from quietus.governance.config.model import WebhookSettings
from quietus.governance.gate.intents import admit
from quietus.governance.jobs.webhooks import Outbox
from quietus.governance.log.reports import Kind
from quietus.governance.receipts import features
from quietus.wrap import wrap

pytestmark = pytest.mark.slow


def closed(part):
    """Return a schema in which an object that names its fields may have no others."""
    if isinstance(part, list):
        return list(map(closed, part))
    if not isinstance(part, dict):
        return part
    only_these = {"additionalProperties": False} if "properties" in part else {}
    return only_these | {name: closed(inner) for name, inner in part.items()}


class Contract:
    def __init__(self, api):
        self.api, self.document = api, api.get("openapi.json").json()
        self._components = closed(self.document["components"])

    def check(self, value, schema):
        jsonschema_rs.validate({**schema, "components": self._components}, value, validate_formats=True)

    def post(self, path, **body):
        """Call a route, and return its answer if the document allows it."""
        reply = self.api.post(path, json=body)
        answers = self.document["paths"][f"/v1/wrap/{path}"]["post"]["responses"]
        assert str(reply.status_code) in answers, (path, reply.text)
        self.check(reply.json(), answers[str(reply.status_code)]["content"]["application/json"]["schema"])
        return reply.json()


@pytest.fixture
def served(tmp_path, monkeypatch):
    memory = open_mem0(tmp_path / "mem0")
    monkeypatch.setitem(sys.modules, "contract_app", types.SimpleNamespace(open=lambda: memory))
    stores = {"main": {"kind": "python", "factory": "contract_app:open", "seal": True}}
    settings = {"retention": [{"older_than_days": 1e-9, "tag": "brief"}], "log_reads": True}
    with (
        sidecar(tmp_path, stores, log_requests=False, keep_content=True, **settings) as running,
        httpx.Client(base_url=f"{running.url}/v1/wrap", headers=running.admin, timeout=60) as api,
    ):
        yield Contract(api)
    shut(memory)


def test_each_callback_has_the_documented_body_and_headers(tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK", "whsec_" + "c2VjcmV0" * 4)
    store = Store()
    store.add("tea", user_id="ada")
    with api_client(tmp_path, {"main": store}) as api, endpoint() as receiver:
        contract, governor = Contract(api), api.governor
        contract.post("requests", reference="R-1", subject_id="ada")
        contract.post("requests/run")
        store.add("back", user_id="ada")
        contract.post("recheck", subject_id="ada")

        [governed], call = governor.store_set, Call("add", Effect.WRITE, ("bob",), retry_key="once")
        governed.store.settle_after = 1
        admit(governed, call).settle(Outcome(Status.REJECTED))
        retry = admit(governed, call)
        contract.post("forget", subject_id="bob")
        retry.settle(Outcome(Status.APPLIED, ()))
        Outbox(governor.ledger, WebhookSettings(url=receiver.url, secret_env="HOOK")).send()

    sent = [(headers, json.loads(body)) for headers, body in receiver.calls.queue]
    assert {event["type"] for _, event in sent} == contract.document["webhooks"].keys()
    for headers, event in sent:
        described = contract.document["webhooks"][event["type"]]["post"]
        contract.check(event, described["requestBody"]["content"][headers["content-type"]]["schema"])
        declared = {each["name"]: each["schema"] for each in described["parameters"] if each["required"]}
        assert declared.keys() == {name for name in headers if name.startswith("webhook-")}
        for name, schema in declared.items():
            contract.check(headers[name], schema)


def test_each_kind_of_export_and_receipt_fits_the_document(served):
    post = served.post

    def add(subject, text, **more):
        return post("add", subject_id=subject, text=text, **more)["upstream"]["results"][0]["id"]

    source = add("ada", "keeps bees")
    add("bob", "Ada is a beekeeper", derives_from=[source])
    post("search", subject_id="ada", query="bees")
    for kind in ("access", "reads", "erasure"):
        post("requests", reference=kind, subject_id="ada", kind=kind)
    assert post("export", subject_id="ada")["history"][0]["texts"] == ["keeps bees"]
    assert any(copy["rows"] for copy in post("requests/export", reference="access")["stores"][0]["copies"])
    assert post("requests/export", reference="reads")["reads"]

    post("mentions/review", subject_id="ada", terms=["Ada"], decisions={})
    post("correct", memory_id=(single := add("eve", "single")), text="married")
    post("forget-memory", memory_id=single)
    add("eve", "old", tags=["brief"])
    post("retention")
    post("requests/run", references=["erasure"])
    post("recheck", subject_id="ada")
    post("forget", subject_id="a-session", scope="run_id")
    receipts = served.api.get("all-receipts").json()
    for receipt in receipts:
        served.check(receipt, {"$ref": "#/components/schemas/Receipt"})
    assert {each["kind"] for each in receipts} == set(Kind) - {Kind.STORE_DELETE}
    assert set().union(*receipts) >= {*features.NAMES, "derived", "sealing", "request"}


def test_the_receipt_of_a_stores_own_delete_fits_the_document(tmp_path):
    with api_client(tmp_path, {"Store": (store := Store())}) as api:
        wrap(store, ledger=api.governor.ledger).delete_all(user_id="ada")
        assert [each["kind"] for each in Contract(api).post("receipts", subject_id="ada")] == ["store_delete"]


@pytest.mark.parametrize("obstacle", ["holds", "restrict", "forget", "failing store"])
def test_the_refusals_of_the_other_rights_are_documented(tmp_path, obstacle):
    store, ada = Store(), {"subject_id": "ada"}
    with api_client(tmp_path, {"main": store}) as api:
        post = Contract(api).post
        memory = post("add", **ada, text="tea")["upstream"]["results"][0]["id"]
        post("add", subject_id="bob", text="Ada")
        for kind in ("correction", "memories", "mentions", "erasure"):
            post("requests", **ada, reference=kind, kind=kind, name="Ada")
        if obstacle == "failing store":
            store.throw = {"get", "get_all", "search", "update", "delete"}
        else:
            post(obstacle, **ada, **({} if obstacle == "forget" else {"reason": "a dispute"}))
        for path, body in {
            "find-memories": ada,
            "mentions": ada | {"terms": ["Ada"]},
            "mentions/review": ada | {"terms": ["Ada"], "decisions": {}},
            "inferred": ada,
            "inferred/review": ada | {"decisions": {}},
            "requests/memories": {"reference": "memories"},
            "requests/mentions": {"references": ["mentions"]},
            "requests/inferred": {"reference": "erasure"},
            "requests/answer/correction": {"reference": "correction", "memory_id": memory, "text": "milk"},
            "requests/answer/mentions": {"reference": "mentions", "decisions": {}},
            "requests/answer/inferred": {"reference": "erasure", "decisions": {}},
            "correct": {"memory_id": memory, "text": "coffee"},
            "requests/answer/memories": {"reference": "memories", "memory_ids": [memory]},
            "forget-memories": ada | {"memory_ids": [memory]},
        }.items():
            post(path, **body, timeout=1)
        post("restrict", **ada, memory_id=memory, reason="a dispute")
        post("unrestrict", **ada)
        post("reads", **ada)


def test_no_request_demands_a_field_that_has_a_default(tmp_path):
    with api_client(tmp_path, {"main": Store()}) as api:
        schemas = Contract(api).document["components"]["schemas"]
    bodies = [each for each in schemas.values() if each.get("additionalProperties") is False]
    assert [name for each in bodies for name, field in each["properties"].items() if "default" in field] == []
    assert schemas["Forget"]["required"] == ["subject_id"]
    assert schemas["Forget"]["properties"]["requested_by"]["description"] == 'By default, `"system"`.'

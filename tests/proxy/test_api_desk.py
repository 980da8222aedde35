import sys
import time
import types
from urllib.parse import quote

import httpx
import pytest

from kit.api import bearer
from kit.endpoint import endpoint
from kit.mem0 import open_mem0, shut
from kit.sidecar import sidecar
from quietus.governance.auth import Access, Role

RULES = [{"older_than_days": 1e-9, "tag": "brief"}]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("desk"), types.ModuleType("desk_app")
    memory = open_mem0(folder / "mem0")
    module.open = lambda: memory
    stores = {"main": {"kind": "python", "factory": "desk_app:open"}}
    with pytest.MonkeyPatch.context() as patch, endpoint(answer=b'{"subject_ids": ["mailed"]}') as users:
        patch.setitem(sys.modules, "desk_app", module)
        with (
            sidecar(
                folder, stores, resolver={"url": users.url}, retention=RULES, log_requests=False
            ) as running,
            httpx.Client(base_url=f"{running.url}/v1/wrap", headers=running.admin, timeout=60) as client,
        ):
            client.governor, client.memory = running.governor, memory
            yield client
    shut(memory)


def post(api, path, status=200, **body):
    reply = api.post(path, json=body)
    assert reply.status_code == status, reply.text
    return reply.json()


def run(api, reference, **options):
    [answer] = post(api, "requests/run", references=[reference], **options)
    return answer


@pytest.mark.parametrize("reference", ["run", "2026/é ?#%2F<b>/"])
def test_a_request_waits_for_a_tags_hold_and_ends_in_a_certificate(api, reference):
    subject = f"who/{reference}".replace(" ", "")
    post(api, "add", subject_id=subject, text="keeps bees", tags=["case-1"])
    hold = post(api, "holds", tag="Case-1", reason="dispute")
    assert api.get("holds").json() == [hold]
    post(api, "requests", reference=reference, subject_id=subject, received="2026-01-31")
    assert run(api, reference)["request"]["status"] == "held"
    released = api.delete(f"holds/{hold['id']}").json()
    assert {"kind": "request", "name": reference, "count": None} in released["starts"]
    assert released | {"starts": None} == hold
    assert run(api, reference, dry_run=True)["preview"]["data_found"]
    assert run(api, reference)["receipt"]["verdict"] == "verified"
    state = api.get(f"requests/{quote(reference, safe='')}").json()
    assert (state["reference"], state["status"], state["due"]) == (reference, "done", "2026-02-28")
    assert state == post(api, "requests/status", reference=reference)
    assert state in api.get("requests", params={"status": "done"}).json()
    page = api.get(f"receipts/{state['receipts'][0]}/certificate").text
    assert state["receipts"][0] in page
    assert "%2F<b>" not in page
    assert post(api, "timeline", subject_id=subject)[-1]["result"] == "verified"


def test_a_stranger_is_resolved_extended_and_closed(api):
    post(api, "requests", reference="S", subject_id="typo")
    post(api, "requests", 409, reference="S", subject_id="other")
    assert post(api, "requests/resolve", reference="S", subject_ids=[7])["subject_ids"] == ["7"]
    assert post(api, "requests/extend", reference="S", reason="complex")["extension"] == "complex"
    post(api, "requests/export", 409, reference="S")
    assert run(api, "S")["receipt"] is None
    assert post(api, "requests/close", reference="S")["status"] == "no_data_held"
    post(api, "requests/run", 422, references=[])


def test_an_access_request_by_email_closes_when_its_export_is_fetched(api):
    api.memory.add("plays chess", user_id="mailed", infer=False)
    post(api, "requests", reference="A", email="m@example.com", kind="access")
    for _again in range(2):
        assert "plays chess" in str(post(api, "requests/export", reference="A"))
        assert api.get("requests/A").json()["status"] == "done"
    assert "plays chess" in str(post(api, "export", subject_id="mailed"))


def test_a_list_is_taken_whole_or_its_bad_rows_are_named(api):
    good = b"reference,subject_id,received\nL-1,l1,2026-01-05\n"
    bad = api.post("requests/import", content=good + b"L-2,,2026-01-05\nL-3,l3,soon\n")
    assert (bad.status_code, [row["line"] for row in bad.json()["rows"]]) == (422, [3, 4])
    assert api.post("requests/import", content=good).json().items() >= {"new": 1, "known": 0}.items()


@pytest.mark.slow
@pytest.mark.parametrize("path", ["requests/import", "console/upload"])
def test_a_list_has_its_own_limit(api, path):
    assert api.post(path, content=bytes(11_000_000), headers=bearer("none")).status_code != 413
    assert api.post(path, content=bytes(51_000_000)).status_code == 413


def test_an_alert_is_a_metric(api):
    post(api, "forget", subject_id="back")
    api.memory.add("again", user_id="back", infer=False)
    post(api, "recheck", 409, subject_id="back")
    assert "quietus_alerts_total 1.0" in api.get("metrics").text


def test_every_route_of_the_desk_needs_an_admin(api):
    writer = bearer(Access(api.governor.ledger).create("app", Role.WRITE))
    statuses = [
        api.request(method, path.removeprefix("/v1/wrap/"), headers=writer).status_code
        for path, methods in api.get("openapi.json").json()["paths"].items()
        for method, operation in methods.items()
        if {"requests", "holds", "subjects", "retention"} & set(operation.get("tags", ()))
    ]
    assert set(statuses) == {403}


def test_retention_and_forget_memory_take_only_what_they_name(api):
    def left():
        return sorted(each["memory"] for each in api.memory.get_all(filters={"user_id": "r"})["results"])

    post(api, "add", subject_id="r", text="old", tags=["brief"])
    post(api, "add", subject_id="r", text="kept")
    [named] = post(api, "add", subject_id="r", text="named")["upstream"]["results"]
    assert (post(api, "retention", dry_run=True)["due"], left()) == (1, ["kept", "named", "old"])
    assert post(api, "retention")["verdict"] == "verified"
    assert post(api, "forget-memory", memory_id=named["id"])["verdict"] == "verified"
    assert left() == ["kept"]


def test_a_submitted_request_is_scheduled_and_an_imported_one_is_not(api):
    assert post(api, "requests", reference="S-1", subject_id="nobody-1")["scheduled"]
    rows = "reference,subject_id,received\nS-2,nobody-2,2026-01-05\n"
    assert api.post("requests/import?filename=list.csv", content=rows).status_code == 200
    assert not api.get("requests/S-2").json()["scheduled"]


def test_a_request_is_refused_reopened_corrected_and_listed_in_pages(api):
    late = "2001-02-03T23:30:00-08:00"
    for reference in ("P-1", "P-2"):
        entered = post(api, "requests", reference=reference, subject_id="paged", received=late, kind="access")
    assert entered["received"] == "2001-02-03"
    assert (
        "received" in post(api, "requests", 422, reference="P-3", subject_id="x", received="soon")["detail"]
    )
    assert post(api, "requests/refuse", reference="P-1", reason="unfounded")["status"] == "refused"
    assert post(api, "requests/reopen", reference="P-1", reason="a complaint")["status"] == "open"
    assert post(api, "requests/correct", reference="P-1", received="2001-02-04")["due"] == "2001-03-04"
    page = api.get("requests", params={"overdue": True, "received_to": "2001-12-31", "offset": 1, "limit": 1})
    assert ([each["reference"] for each in page.json()], page.headers["quietus-total"]) == (["P-1"], "2")
    assert len(post(api, "requests/search", text="page")) == 2
    for reference in ("P-1", "P-2"):
        assert post(api, "requests/withdraw", reference=reference, reason="by phone")["closed"]
    assert [each["step"] for each in post(api, "requests/history", reference="P-2")] == [
        "entered",
        "withdrawn",
    ]


def test_a_batch_is_previewed_and_run_in_the_background(api):
    def settled():
        deadline = time.monotonic() + 60
        while (state := api.get("request-batch").json())["progress"]["phase"] in ("previewing", "running"):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return state

    post(api, "add", subject_id="batched", text="keeps bees")
    post(api, "requests", reference="B-1", subject_id="batched")
    assert run(api, "B-1", expected={"B-1": "stale"})["obstacle"] == "changed"
    batch = post(api, "request-batch", references=["B-1"])["id"]
    assert settled()["rows"][0]["subject_ids"] == ["batched"]
    post(api, "request-batch/confirm", 404, id="another")
    post(api, "request-batch/confirm", id=batch)
    assert settled()["rows"][0]["status"] == "done"
    assert post(api, "request-batch/stop", id=batch)["phase"] == "finished"

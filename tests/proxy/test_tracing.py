"""Spans, through the real SDK. A process sets its provider once, so the traced program has its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

TRACE = "0af7651916cd43dd8448eb211c80319c"
PROGRAM = f"""
import asyncio, contextlib, json, sys
from pathlib import Path
from kit.stores import AsyncStore, Store
from quietus.wrap import wrap

folder = Path(sys.argv[1])
memory = wrap(store := Store(), ledger=folder / "wrapped")
memory.add("before any provider", user_id="bob")
assert "opentelemetry.trace" not in sys.modules

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

memory.add("still no provider", user_id="bob")
provider, exporter, found = TracerProvider(), InMemorySpanExporter(), {{}}
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)

@contextlib.contextmanager
def part(name):
    with contextlib.suppress(ConnectionError):
        yield
    found[name] = [json.loads(each.to_json()) for each in exporter.get_finished_spans()]
    exporter.clear()

with part("add"):
    memory.add("SECRET tea", user_id="SECRET-ada")
with part("async add"):
    async def add():
        await wrap(AsyncStore(), ledger=folder / "async").add("SECRET tea", user_id="SECRET-ada")
    asyncio.run(add())
with part("search"):
    memory.search("SECRET", user_id="SECRET-ada")
with part("forget"):
    memory.forget("SECRET-ada")
with part("failure"):
    store.throw.add("add")
    memory.add("SECRET tea", user_id="SECRET-eve")

import httpx
from kit.endpoint import endpoint
from kit.sidecar import sidecar

headers = {{
    "traceparent": "00-{TRACE}-b7ad6b7169203331-01", "tracestate": "who=SECRET", "baggage": "who=SECRET"
}}
with part("sidecar"), endpoint(answer=b'{{"results": []}}') as upstream:
    with sidecar(folder, {{"main": {{"kind": "mem0-server", "url": upstream.url}}}}) as running:
        with httpx.Client(base_url=running.url, headers=headers) as client:
            message = {{"role": "user", "content": "SECRET tea"}}
            client.post("/memories", json={{"messages": [message], "user_id": "SECRET-eve"}})
            client.get("/memories/SECRET?user_id=SECRET")
            client.post("/v1/wrap/forget/SECRET-ada?timeout=1", headers=running.admin)
            client.get("/v1/wrap/receipts?subject_id=SECRET-ada", headers=running.admin)
            client.get("/v1/wrap/console/receipts/SECRET?q=SECRET")
            client.get("/v1/wrap/SECRET")
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def spans(tmp_path_factory):
    command = [sys.executable, "-c", PROGRAM, tmp_path_factory.mktemp("traced")]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    done = subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def by_name(spans):
    return {each["name"]: each for each in spans}


@pytest.mark.parametrize("call", ["add", "async add"])
def test_a_write_has_a_span_with_its_admission_inside(spans, call):
    found = by_name(spans[call])
    assert found["quietus.write"]["attributes"] == {"quietus.effect": "write"}
    assert found["quietus.admit"]["parent_id"] == found["quietus.write"]["context"]["span_id"]


def test_a_search_has_no_span(spans):
    assert spans["search"] == []


def test_an_erasure_s_steps_are_in_its_trace(spans):
    found = by_name(spans["forget"])
    steps = ("erasure", "fence", "drain", "inventory", "delete", "read_back", "sign")
    assert {f"quietus.{step}" for step in steps} <= found.keys()
    assert len({each["context"]["trace_id"] for each in spans["forget"]}) == 1
    assert found["quietus.erasure"]["attributes"]["quietus.verdict"] == "verified"


def test_a_failure_is_shown_by_its_class_alone(spans):
    write = by_name(spans["failure"])["quietus.write"]
    assert (write["status"], write["events"]) == ({"status_code": "ERROR"}, [])
    assert write["attributes"]["error.type"] == "ConnectionError"


def test_each_request_of_the_sidecar_has_one_span_in_its_caller_s_trace(spans):
    requests = [each for each in spans["sidecar"] if each["kind"] == "SpanKind.SERVER"]
    assert len(requests) == 6
    assert "POST /v1/wrap/forget/{subject_id}" in by_name(requests)
    assert {"quietus.admit", "quietus.erasure"} <= by_name(spans["sidecar"]).keys()
    assert {each["context"]["trace_id"] for each in spans["sidecar"]} == {f"0x{TRACE}"}


def test_no_span_holds_anything_personal(spans):
    assert "secret" not in json.dumps(spans).lower()

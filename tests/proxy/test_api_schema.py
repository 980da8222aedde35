import subprocess
import sys
from pathlib import Path

import pytest

from kit.api import api_client
from kit.stores import Store

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
FUZZED_REQUESTS = 1500
"""Shared among the routes, so that a new route does not lengthen the fuzzing."""


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_schemathesis_finds_no_5xx_and_no_answer_outside_the_schema(tmp_path):
    with api_client(tmp_path, {"main": Store()}) as api:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{api.base_url}openapi.json"]
        routes = sum(map(len, api.get("openapi.json").json()["paths"].values()))
        effort = f"--phases examples,coverage,fuzzing --max-examples {FUZZED_REQUESTS // routes}"
        options = f"--checks {CHECKS} {effort} --seed 1 --no-color".split()
        token = ["--header", f"Authorization: {api.headers['authorization']}"]
        ran = subprocess.run([*command, *options, *token], cwd=tmp_path, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        assert api.governor.receipts()
        assert api.governor.ledger.verify().ok

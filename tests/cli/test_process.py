"""What only a process of its own can show."""

import json
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from kit import manual

NOISY = """
import atexit, os, time
atexit.register(print, "at exit")

class Slow:
    def add(self, text, user_id): ...
    def search(self, query, user_id): ...
    def get_all(self, user_id): return []
    def delete_all(self, user_id): time.sleep(3)

def build():
    os.write(1, b"below Python")
    return Slow()
"""


def spawn(*arguments, **environment):
    command = [sys.executable, "-m", "quietus.cli", *arguments]
    return subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True)


@pytest.mark.slow
def test_help_imports_no_vendor_sdk_or_web_framework():
    ran = spawn("--help", PYTHONPROFILEIMPORTTIME="1")
    imported = set(re.findall(r"\| +([\w.]+)$", ran.stderr, re.MULTILINE))
    assert "verify-receipt" in ran.stdout
    assert "typer" in imported
    vendors = {"mem0", "qdrant_client", "openai", "zep_cloud", "zep_python", "graphiti_core", "mcp"}
    servers = {"fastapi", "starlette", "uvicorn", "aiohttp", "prometheus_client"}
    slow = {"psycopg", "openpyxl", "jinja2", "cryptography.x509", "rfc3161_client"}
    assert not imported & (vendors | servers | slow)


def test_version_is_the_installed_one(quietus):
    assert quietus("--version") == (0, f"quietus {metadata.version('quietus')}\n", "")


@pytest.mark.slow
def test_noise_and_progress_go_to_stderr(app):
    Path("myapp.py").write_text(NOISY)
    ran = spawn("forget", "u1", "--json")
    assert (ran.returncode, json.loads(ran.stdout)["data_found"]) == (5, False)
    assert all(words in ran.stderr for words in ("at exit", "below Python", "Erasing and reading back..."))


@pytest.mark.slow
def test_the_demo_is_quiet_and_leaves_nothing_behind(tmp_path):
    folder = str(tmp_path)
    ran = spawn("demo", HOME=folder, TMPDIR=folder, MEM0_DIR="", QUIETUS_LEDGER="", QUIETUS_EXPECT_KEY="mine")
    assert ran.returncode == 0, ran.stderr
    assert re.findall("Result: (.*)", ran.stdout) == ["still present", "unknown", "downstream verified"]
    assert [line for line in ran.stderr.splitlines() if not line.startswith("Loading Mem0...")] == []
    assert list(tmp_path.iterdir()) == []


def test_the_readme_shows_a_receipt_of_the_demo(quietus):
    def words(text):
        return re.sub(r"[0-9a-f-]{17,}|\d{4}-\d\d-\d\dT\S+Z", "", text).split()

    [shown] = manual.blocks("README.md", "text")
    assert " ".join(words(shown)) in " ".join(words(quietus("demo").out))


def test_the_demo_runs_again_and_its_receipts_are_genuine(quietus):
    first, second = quietus("demo", "--json").json, quietus("demo", "--json").json
    assert first["key"] != second["key"]
    for receipt, status in zip(second["receipts"], (4, 3, 0), strict=True):
        Path("r.json").write_text(json.dumps(receipt))
        assert quietus("verify-receipt", "r.json", "--key", second["key"]).status == status

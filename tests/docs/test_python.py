"""Every Python block of the manual runs."""

import importlib.util

import pytest

from kit import manual, needs

FRAMEWORKS = "docs/guides/frameworks.md"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in manual.pages_with("python") if page != FRAMEWORKS])
def test_a_page_runs_as_one_program(page, tmp_path):
    manual.run_python(page, tmp_path)


@pytest.mark.slow
def test_the_llamaindex_example_reaches_the_client_that_the_framework_built(tmp_path):
    if not importlib.util.find_spec("llama_index"):
        needs.missing("LlamaIndex is not installed: uv sync --group frameworks")
    names = manual.run_python(FRAMEWORKS, tmp_path)
    names["quietus"].uninstall()
    assert [(store.kind, store.verdict) for store in names["receipt"].stores] == [("mem0", "verified")]

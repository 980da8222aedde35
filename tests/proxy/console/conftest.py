import shutil

import pytest

from kit.console import DESKTOP, signed_in
from kit.mem0 import open_mem0, shut
from kit.needs import missing
from kit.stores import Store
from quietus.governance import Governor
from quietus.governance.config.model import Config


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        missing("chromium is not installed")
    with sync_playwright() as playwright:
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        with playwright.chromium.launch(executable_path=chromium, args=arguments) as browser:
            yield browser.new_context(viewport=DESKTOP).new_page()


@pytest.fixture
def config():
    return Config()


@pytest.fixture
def officer(tmp_path, page, config):
    """Signed in at a sidecar with real Mem0 as `memory`, and as `crm` a store that can misbehave."""
    memory, crm = open_mem0(tmp_path / "mem0"), Store()
    with (
        Governor(tmp_path / "ledger", {"memories": memory, "crm": crm}) as governor,
        signed_in(page, governor, tmp_path, config=config) as officer,
    ):
        officer.memory, officer.crm = memory, crm
        yield officer
        for gate in crm.gates.values():
            gate.open()
    shut(memory)

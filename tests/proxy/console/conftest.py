import shutil

import pytest

from kit.console import DESKTOP, Officer
from kit.mem0 import open_mem0, shut
from kit.needs import missing
from kit.sidecar import serve_asgi
from kit.stores import Store
from quietus.governance import Governor
from quietus.governance.auth import Access, Role
from quietus.governance.config.model import Config
from quietus.proxy.app import Sidecar
from quietus.proxy.metrics import Metrics
from quietus.proxy.settings import ServeSettings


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
        serve_asgi(Sidecar(governor, ServeSettings(config=config), {}, Metrics())) as url,
    ):
        officer = Officer(page, url, tmp_path)
        officer.governor, officer.memory, officer.crm = governor, memory, crm
        officer.token = Access(governor.ledger).create("dpo", Role.ADMIN)
        officer.open()
        officer.fill("Admin token", officer.token)
        officer.press("Sign in")
        yield officer
        for gate in crm.gates.values():
            gate.open()
    shut(memory)

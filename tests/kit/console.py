"""Two ways to use the console: plain HTTP, and Chromium."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from kit.sidecar import serve_asgi
from quietus.governance import Governor
from quietus.governance.auth import Access, Role
from quietus.ledger import Ledger
from quietus.proxy.app import Sidecar
from quietus.proxy.console.session import ROOT
from quietus.proxy.metrics import Metrics
from quietus.proxy.settings import ServeSettings

JARGON = re.compile(
    r"(?<![\w-])--[a-z]|`|\bquietus [a-z]+|[a-z](Error|Exception)\b|\bNone\b|"
    r"(?i:abandonment|\bfence|copy class|manifest)"
)
DESKTOP, PHONE = {"width": 1100, "height": 700}, {"width": 360, "height": 700}


class Browser(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, follow_redirects=True, verify=False)

    def open(self, path="", **query):
        return self.get(ROOT + path, params=query)

    def submit(self, path, files=None, **fields):
        csrf = hidden(self.open("/holds"), "csrf")
        return self.post(ROOT + path, data={"csrf": csrf, **fields}, files=files)


def hidden(page, name):
    return re.search(f'name="{name}" value="([^"]+)"', page.text)[1]


@contextmanager
def worker(folder, store, **settings):
    with Governor(Ledger(folder / "ledger"), {"main": store}) as governor:
        app = Sidecar(governor, ServeSettings(**settings), {}, Metrics())
        with serve_asgi(app) as url, Browser(url) as browser:
            browser.governor, browser.store, browser.access = governor, store, Access(governor.ledger)
            browser.folder = folder
            yield browser


class Officer:
    """Chromium on the console. Each page that it sees leaves two screenshots in the test's folder."""

    def __init__(self, page, url, folder):
        self.page, self.url, self.folder = page, url, folder

    def open(self, path=""):
        self.page.goto(f"{self.url}{ROOT}{path}")

    def press(self, name, role="button"):
        with self.page.expect_navigation():
            self.page.get_by_role(role, name=name, exact=True).first.press("Enter")

    def follow(self, name):
        self.press(name, "link")

    def fill(self, label, text):
        self.page.get_by_label(label).first.fill(text)

    def download(self, name, role="link"):
        with self.page.expect_download() as started:
            self.page.get_by_role(role, name=name).first.press("Enter")
        started.value.save_as(path := self.folder / started.value.suggested_filename)
        return path

    def see(self, name, *texts):
        """Checks that the page has the texts, plain words and labelled fields, and that it fits a phone."""
        for size, suffix in (PHONE, "-phone"), (DESKTOP, ""):
            self.page.set_viewport_size(size)
            self.page.screenshot(path=self.folder / f"{name}{suffix}.png", full_page=True)
            assert self.page.evaluate(
                "[document.documentElement, ...document.querySelectorAll('section')]"
                ".every(box => box.scrollWidth <= box.clientWidth)"
            ), f"{name} is too wide at {size}"
        shown = self.page.inner_text("main")
        assert [text for text in texts if text not in shown] == [], shown
        assert not JARGON.search(shown), shown
        assert self.page.evaluate(
            "[...document.querySelectorAll('input:not([type=hidden]), select, textarea')]"
            ".every(field => field.labels.length || field.ariaLabel)"
        )
        return shown


@contextmanager
def signed_in(page, governor, folder, **settings):
    with serve_asgi(Sidecar(governor, ServeSettings(**settings), {}, Metrics())) as url:
        officer = Officer(page, url, folder)
        officer.governor, officer.token = governor, Access(governor.ledger).create("dpo", Role.ADMIN)
        officer.open()
        officer.fill("Token", officer.token)
        officer.press("Sign in")
        yield officer


def cookies(officer):
    return {each["name"]: each["value"] for each in officer.page.context.cookies()}


def double_click(officer, button):
    """Send the button's form twice at once, and return where each answer leads."""
    action, fields = officer.page.get_by_role("button", name=button, include_hidden=True).evaluate(
        "button => [button.form.action, Object.fromEntries(new FormData(button.form))]"
    )
    with httpx.Client(cookies=cookies(officer), timeout=60) as client, ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: client.post(action, data=fields), range(2)))
    return [officer.url + each.headers["location"] for each in answers]

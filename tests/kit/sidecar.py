"""Real servers on loopback, in threads: any ASGI application, and the sidecar."""

import socket
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path

import tomli_w
import uvicorn

from quietus.cli.mcp.tools import Session
from quietus.governance import Governor
from quietus.governance.auth import Access
from quietus.governance.config.deployment import Deployment
from quietus.governance.reach import Reach
from quietus.proxy.app import Sidecar
from quietus.proxy.metrics import Metrics
from quietus.proxy.server import bind, http_server
from quietus.proxy.settings import ServeSettings


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serve_asgi(app, *, port=0):
    """Yields the URL."""
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1)
    with _running(uvicorn.Server(config), bind("127.0.0.1", [port])) as url:
        yield url


@dataclass
class RunningSidecar:
    url: str
    governor: Governor
    admin_token: str | None
    config: Path

    @property
    def admin(self):
        """The headers that present the admin token."""
        return {"authorization": f"Bearer {self.admin_token}"}


@contextmanager
def sidecar(folder, stores, **config):
    """`stores` are the tables of quietus.toml. The rest are its other settings, or `ServeSettings`."""
    settings = ServeSettings(
        **{f.name: config.pop(f.name) for f in fields(ServeSettings) if f.name in config}
    )
    path = Path(folder) / "quietus.toml"
    path.write_text(tomli_w.dumps({"ledger": "ledger", **config, "stores": stores}))
    deployment, metrics = Deployment(path), Metrics()
    with deployment.governor(create=True, serves=True, on_receipt=metrics.count_receipt) as governor:
        token = Access(governor.ledger).bootstrap()
        app = Sidecar(governor, replace(settings, config=deployment.config), deployment.config.ports, metrics)
        with _running(http_server(app), bind("127.0.0.1", [0, *deployment.config.ports])) as url:
            yield RunningSidecar(url, governor, token, path)


@contextmanager
def _running(server, listeners):
    url = f"http://127.0.0.1:{listeners[0].getsockname()[1]}"
    thread = threading.Thread(target=server.run, args=(listeners,), daemon=True)
    thread.start()
    while not server.started:
        assert thread.is_alive(), "the server did not start"
        time.sleep(0.005)
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join()


def mcp_session(governor):
    """What the MCP server gives its tools, for a caller with no limits."""
    return Session(governor, "agent", None, Reach(governor.store_set, None, lambda: None))

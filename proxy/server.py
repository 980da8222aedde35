"""One worker: uvicorn on sockets that are bound already.

SIGINT and SIGTERM close the ports, let every request run to its end, and file the receipts that are owed.
"""

import asyncio
import gc
import os
import signal
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

import uvicorn

from ..adapters.http.own_clients import proxy_for
from ..adapters.store import UnsupportedStore
from ..governance import Governor, InvalidInputError
from ..governance.jobs.replica_poller import start_polling
from .app import Sidecar
from .connections import connection_class
from .logs import start_logging
from .metrics import Metrics
from .schedule import Schedule
from .settings import ServeSettings
from .upstream import require_single_sending

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_KEEP_ALIVE_SECONDS = 75  # Above any usual client's, so that its write seldom meets a closing connection.
_YOUNG_OBJECTS = 10_000


def bind(host: str, ports: Iterable[int]) -> list[socket.socket]:
    family, listeners = socket.AF_INET6 if ":" in host else socket.AF_INET, list[socket.socket]()
    for port in ports:
        try:
            listeners.append(socket.create_server((host, port), family=family, backlog=2048))
        except (OSError, TypeError) as error:
            for listener in listeners:
                listener.close()
            number = getattr(error, "errno", None) or 0
            why = os.strerror(number) if number > 0 else "no such host"
            raise InvalidInputError(f"cannot listen on {host} port {port}: {why}") from None
        listeners[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listeners


def http_server(app: Sidecar) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            app,
            lifespan="on",
            http=connection_class(app.settings.header_timeout),
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
    )


def work(
    open_governor: Callable[..., Governor],
    settings: ServeSettings,
    ports: Mapping[int, str],
    listeners: list[socket.socket],
    on_start: Callable[[], object],
) -> None:
    """Serve until a stop signal arrives. `open_governor` is called with `on_receipt`."""
    start_logging(requests=settings.log_requests)
    _require_known_libraries(settings)
    metrics = Metrics()
    governor = open_governor(on_receipt=metrics.count_receipt)
    start_polling(governor.store_set)
    start_logging(requests=settings.log_requests)  # Again: a store's SDK may have added handlers.
    server = http_server(Sidecar(governor, settings, ports, metrics))
    with (
        on_stop_signal(lambda: setattr(server, "should_exit", True)),
        governor,
        Schedule(governor, settings.config),
        _relaxed_gc(),
    ):
        on_start()
        server.run(listeners)


def _require_known_libraries(settings: ServeSettings) -> None:
    """Try each private part of httpx, uvicorn and aiohttp that the sidecar uses, before a ledger is open."""
    try:
        proxy_for("http://127.0.0.1")
        connection_class(settings.header_timeout)
        asyncio.run(require_single_sending())
    except UnsupportedStore as error:
        raise InvalidInputError(str(error)) from None


@contextmanager
def _relaxed_gc() -> Iterator[None]:
    """Run the cycle collector less often.

    By default, a few dozen open requests keep it running all the time.
    """
    before = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
        gc.unfreeze()


@contextmanager
def on_stop_signal(stop: Callable[[], object]) -> Iterator[None]:
    """Call `stop` on SIGINT or SIGTERM during the block.

    uvicorn raises the signal again when it is done, which would end the process before the last receipts
    are filed.
    """
    before = {number: signal.signal(number, lambda *_: stop()) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

"""Several workers on the same ports and the same ledger. One that dies is replaced."""

import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from ..adapters.calls import error_class
from ..governance import InvalidInputError
from ..ledger import QuietusError
from .metrics import SHARED_FOLDER
from .server import on_stop_signal

Worker = Callable[[list[socket.socket], Callable[[], object]], None]
"""A worker's main function. It takes the sockets and a callback for when it is ready, and must pickle."""

_STOP_CHECK_SECONDS = 0.1
_RETRY_SECONDS = 5
_spawn = multiprocessing.get_context("spawn")

logger = logging.getLogger("quietus")


@dataclass(eq=False)
class WorkerGroup:
    """The workers of one ledger. They share its ports and its metrics with no other group."""

    worker: Worker
    listeners: list[socket.socket]
    running: list[BaseProcess] = field(default_factory=list)
    retry_at: float = 0


def supervise(groups: Sequence[WorkerGroup], count: int, on_start: Callable[[], object]) -> None:
    """Keep `count` workers running in each group, until a stop signal or until a worker cannot start.

    It returns when every worker has finished. Once several groups are serving, a group whose worker
    cannot start keeps trying, and the other groups go on.
    """
    stops: list[bool] = []
    with ExitStack() as stack:
        metrics = {
            c: stack.enter_context(tempfile.TemporaryDirectory(prefix="quietus-metrics-")) for c in groups
        }
        stack.enter_context(on_stop_signal(lambda: stops.append(True)))
        try:
            for report in [_launch(group, metrics[group]) for group in groups for _ in range(count)]:
                _await_start(report)
            on_start()
            while not stops:
                wait([process.sentinel for group in groups for process in group.running], _STOP_CHECK_SECONDS)
                for group in groups:
                    if not stops:
                        _replace_dead(group, count, metrics[group], alone=len(groups) == 1)
        except QuietusError:
            if not stops:  # Ctrl-C also ends the workers that are still starting.
                raise
        finally:
            _stop_workers(groups)


def _replace_dead(group: WorkerGroup, count: int, metrics: str, *, alone: bool) -> None:
    for dead in [process for process in group.running if not process.is_alive()]:
        logger.error("a worker ended with status %s: starting another", dead.exitcode)
        group.running.remove(dead)
    if len(group.running) < count and time.monotonic() >= group.retry_at:
        try:
            _await_start(_launch(group, metrics))
        except QuietusError as error:
            if alone:
                raise
            logger.error("a worker cannot start: %s", error)
            group.retry_at = time.monotonic() + _RETRY_SECONDS


def _stop_workers(groups: Sequence[WorkerGroup]) -> None:
    for group in groups:
        for listener in group.listeners:
            listener.close()
        for process in group.running:
            process.terminate()
    for group in groups:
        for process in group.running:
            process.join()


def _launch(group: WorkerGroup, metrics: str) -> Connection:
    ours, theirs = _spawn.Pipe(duplex=False)
    process = _spawn.Process(target=_in_child, args=(group.worker, group.listeners, theirs))
    os.environ[SHARED_FOLDER] = metrics  # The child reads it as it imports.
    try:
        process.start()
    finally:
        del os.environ[SHARED_FOLDER]
    group.running.append(process)
    theirs.close()
    return ours


def _await_start(report: Connection) -> None:
    try:
        problem = report.recv()
    except EOFError:
        raise QuietusError("a worker ended while it was starting") from None
    if problem:
        raise problem


def _in_child(worker: Worker, listeners: list[socket.socket], report: Connection) -> None:
    try:
        with _stopping_with_parent():
            worker(listeners, lambda: report.send(None))
    except QuietusError as error:
        report.send(error)
    except Exception as error:
        report.send(InvalidInputError(f"a worker raised {error_class(error)}: try it with --workers 1"))


@contextmanager
def _stopping_with_parent() -> Iterator[None]:
    """Send this process SIGTERM if its parent dies during the block. An orphan would keep the ports."""
    parent, (finished, finish) = multiprocessing.parent_process(), _spawn.Pipe(duplex=False)

    def watch() -> None:
        if parent and finished not in wait([parent.sentinel, finished]):
            os.kill(os.getpid(), signal.SIGTERM)

    watcher = threading.Thread(target=watch, name="quietus-parent-watch", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finish.send(None)
        watcher.join()

"""Asking whether a ledger answers, without waiting long for one that does not.

The question is put on a thread of its own, one at a time, and everyone who asks meanwhile shares it.
"""

import copy
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from .errors import LedgerDownError

T = TypeVar("T")


class Probe(Generic[T]):
    def __init__(self, location: object) -> None:
        self._location = location
        self._asked: dict[int, tuple[float, Future[T]]] = {}
        """The open question and its time, by process: a fork does not inherit the thread."""
        self.failing = False
        """The ledger did not answer when it was last asked."""

    def ask(self, question: Callable[[], T], patience: float) -> T:
        """Return the answer, or raise `LedgerDownError` once the question is `patience` seconds old."""
        ours: tuple[float, Future[T]] = time.monotonic(), Future()
        began, answer = self._asked.setdefault(os.getpid(), ours)
        if answer is ours[1]:
            try:
                threading.Thread(
                    target=self._put, args=(question, answer), name="quietus-probe", daemon=True
                ).start()
            except RuntimeError:  # The interpreter is shutting down.
                self._put(question, answer)
        if not wait([answer], max(0, began + patience - time.monotonic())).done:
            self.failing = True
            raise LedgerDownError(f"the ledger at {self._location} is locked, or does not answer")
        if error := answer.exception():  # A copy, since its traceback would keep the caller's client alive.
            raise copy.copy(error) from error
        return answer.result()

    def _put(self, question: Callable[[], T], answer: Future[T]) -> None:
        try:
            result = question()
        except Exception as error:
            self.failing = isinstance(error, LedgerDownError)
            del self._asked[os.getpid()]
            answer.set_exception(error)
        else:
            self.failing = False
            del self._asked[os.getpid()]
            answer.set_result(result)

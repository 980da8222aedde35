"""Opening, in the background, the store sets that were made while their ledger was down.

A process that only reads would otherwise never record its copies, nor answer an erasure for them.
"""

import logging
import os
import threading
import time
import weakref
from contextlib import suppress

from ...adapters.calls import error_class
from ...ledger import QuietusError
from ...ledger.errors import LedgerDownError
from .store_set import StoreSet

_RETRY_SECONDS = 1.0

logger = logging.getLogger("quietus")


class _Opener:
    def __init__(self) -> None:
        self._waiting: weakref.WeakValueDictionary[int, StoreSet] = weakref.WeakValueDictionary()
        self.reset()

    def reset(self) -> None:
        self._lock, self._running = threading.Lock(), False

    def add(self, stores: StoreSet) -> None:
        with self._lock, suppress(RuntimeError):  # The interpreter is shutting down.
            self._waiting[id(stores)] = stores
            stores.on_close.add(self._remove)
            if not self._running:
                logger.warning(
                    "the ledger does not answer. Reads go on, and writes are refused until it does"
                )
                threading.Thread(target=self._run, name="quietus-open", daemon=True).start()
                self._running = True

    def _remove(self, stores: StoreSet) -> None:
        with self._lock:
            self._waiting.pop(id(stores), None)

    def _run(self) -> None:
        while True:
            time.sleep(_RETRY_SECONDS)
            with self._lock:
                if not (keys := list(self._waiting)):
                    self._running = False
                    return
            for key in keys:
                self._try(key)

    def _try(self, key: int) -> None:
        if not (stores := self._waiting.get(key)):
            return
        try:
            stores.open()
        except LedgerDownError:
            return
        except Exception as error:  # Each write raises it too.
            why = error if isinstance(error, QuietusError) else error_class(error)
            logger.error("Quietus will refuse every write: %s", why)
        self._remove(stores)


_opener = _Opener()
os.register_at_fork(after_in_child=_opener.reset)


def open_soon(stores: StoreSet) -> None:
    """Open the set now if its ledger answers, and otherwise as soon as it does."""
    if not stores.open_if_up():
        _opener.add(stores)

"""A process's own copy of a client's memory, which only that process can read or erase.

A fork copies whatever a client keeps in memory. So the log gets a `fork` entry for each process that has
such a copy, under the instance `<instance>.<token>`. The parent records the child's entry before
it forks, so that no erasure can be signed in between, and the child then puts its own name to it.

A copy answers erasures once its process has used the client. Until then the child may share a
connection with its parent, and a background thread must not touch that.
"""

import hashlib
import logging
import mmap
import os
import secrets
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

from ...adapters.calls import error_class
from ...adapters.store import InMemory, Store
from ...ledger import Ledger
from ...ledger.transaction import Transaction
from ..log.entries import ForkEntry, read_facts

logger = logging.getLogger("quietus")


class _Process:
    token = family = secrets.token_hex(4)
    """A fork gets a new token, and keeps the family."""
    children: ClassVar[set[mmap.mmap]] = set()
    """Memory shared with each fork, in which that writes its pid. A program that was only run is no fork."""

    @classmethod
    def may_have_relatives(cls) -> bool:
        """Whether this process is a fork, or has a fork of its own that it has not yet waited for."""
        cls._forget_ended_children()
        return cls.token != cls.family or bool(cls.children)

    @classmethod
    def note_child(cls, child: mmap.mmap) -> None:
        cls._forget_ended_children()
        if hasattr(os, "waitid") or not cls.children:  # Without that, the first one counts for good.
            cls.children.add(child)

    @classmethod
    def _forget_ended_children(cls) -> None:
        for child in list(cls.children) if hasattr(os, "waitid") else ():
            pid = int.from_bytes(child[:])  # Until it has written that, it may be any child.
            try:
                os.waitid(os.P_PID if pid else os.P_ALL, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                cls.children.discard(child)


class _Fork(threading.local):
    """The fork that this thread is making."""

    token = ""
    pid: mmap.mmap
    births: "dict[ProcessCopy, tuple[list[str], int]]"
    """By copy: the child's ancestors, and the index of its entry."""


class ProcessCopy:
    def __init__(self, ledger: Ledger, instance: str, store: Store) -> None:
        self._ledger, self._base, self._in_memory = ledger, instance, store.in_memory
        self.opening = _digest(_Process.family, store.sole_opening) if store.sole_opening else None
        """Set if the store can be open only once. A copy with another opening has then been closed."""
        self.last_write = -1
        """The log index of the last write that went through this copy, here or before the fork."""
        self.start_answering: Callable[[], None] | None = None
        """Set by whoever can answer erasures for the client."""
        # A client that is wrapped after a fork may have been opened, and have loaded its rows, before it.
        self._crossed_fork = store.in_memory is InMemory.ALL_ROWS and _Process.may_have_relatives()
        self._crossed_fork |= store.memory_per_process
        self._ancestors: list[str] = []
        self._since: int | None = None
        self._answers: bool | None = None
        """What the log says of this copy. None if it has no entry."""

    @classmethod
    def of(cls, ledger: Ledger, instance: str, store: Store) -> "ProcessCopy":
        """Return the copy of a store's client, the same each time that the client is wrapped."""
        client, copy = getattr(store, "client", store), cls(ledger, instance, store)
        if store.in_memory is InMemory.NOTHING:
            return copy
        for owner in (client, store):
            with suppress(TypeError):  # It takes no weak reference.
                if (key := (id(owner), ledger, instance)) not in _copies:
                    weakref.finalize(owner, _copies.pop, key, None).atexit = False
                return _copies.setdefault(key, copy)
        return copy

    @property
    def instance(self) -> str | None:
        """The name by which receipts know this copy, or None if no other process can have one."""
        return self._name(_Process.token) if self._crossed_fork else None

    @property
    def has_to_record(self) -> bool:
        return self._crossed_fork and self._answers != (self.start_answering is not None)

    def use(self) -> None:
        """Record the copy, if a fork calls for that, and start answering erasures for it."""
        if self.has_to_record:
            self._record_own(answers=self.start_answering is not None)
            if self.start_answering:
                self.start_answering()

    def stop_answering(self) -> None:
        self.start_answering = None
        if self._answers:
            self._record_own(answers=False)

    @property
    def _may_hold_data(self) -> bool:
        return self.last_write >= 0 or self._in_memory is not InMemory.UNKNOWN

    def _name(self, token: str) -> str:
        return f"{self._base}.{_digest(token, self.opening)}"

    def _before_fork(self) -> None:
        self._crossed_fork = True
        if self._may_hold_data:
            if self._answers is None:
                self.use()
            ancestors = [*self._ancestors, self._ledger.liveness.name()]
            _fork.births[self] = ancestors, self._record(_fork.token, ancestors, None, answers=False)

    def _in_child(self) -> None:
        self._crossed_fork, self._answers, self._since = True, None, None
        if birth := _fork.births.get(self):
            self._ancestors, self._since = birth[0], max(birth[1], self.last_write + 1)
            self._record_own(answers=False)

    def _record_own(self, *, answers: bool) -> None:
        if self._since is None:
            with self._ledger.read() as view:
                self._since = view.size()
        self._record(_Process.token, self._ancestors, self._since, answers=answers)
        self._answers = answers

    def _record(self, token: str, ancestors: list[str], since: int | None, *, answers: bool) -> int:
        instance, liveness = self._name(token), self._ledger.liveness
        fields = {
            "ancestors": ancestors,
            "since": since,
            "answers": answers,
            "in_memory": self._in_memory,
            "opening": self.opening,
        }

        def append(transaction: Transaction) -> int:
            known = read_facts(transaction, "fork", ForkEntry)
            ended = [f"fork/{each.instance}" for each in known if liveness.has_ended(each.process)]
            facts = {"sets": [f"fork/{instance}"], **({"clears": ended} if ended else {})}
            return transaction.append(
                "fork", instance=instance, process=liveness.name(), **fields, **facts
            ).index

        return self._ledger.commit(append)


_copies: dict[tuple[int, Ledger, str], ProcessCopy] = {}
"""By the `id` of a live client."""
_fork = _Fork()


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


def _for_each_copy(step: Callable[[ProcessCopy], None]) -> None:
    for copy in list(_copies.values()):
        try:
            step(copy)
        except Exception as error:  # A fork cannot be refused. The copy is recorded at its first use.
            logger.warning("a fork could not be recorded: %s", error_class(error))


def _before_fork() -> None:
    _fork.token, _fork.pid, _fork.births = secrets.token_hex(4), mmap.mmap(-1, 8), {}
    _Process.note_child(_fork.pid)
    _for_each_copy(ProcessCopy._before_fork)


def _in_parent() -> None:
    _Process.note_child(_fork.pid)  # Again: until it existed, another thread may have taken it for ended.
    _fork.births = {}


def _in_child() -> None:
    _Process.token, _fork.pid[:] = _fork.token, os.getpid().to_bytes(8)
    _for_each_copy(ProcessCopy._in_child)
    _fork.births = {}


# The ledger's handlers were registered first, so it is open when each of these runs.
os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)

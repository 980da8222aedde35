"""One erasure's questions to Zep Cloud, which limits an account's calls, so none is asked twice.

An answer is reused for as long as it still holds:

| answer                                        | until                                  | kept in          |
|-----------------------------------------------|----------------------------------------|------------------|
| any                                           | a delete, or the class is read again   | memory           |
| an empty one, once the user is gone           | the run ends                           | memory           |
| an inventory's, cut down to its ids           | the inventory has ended                | `query.progress` |
| that an id is gone, once the user is gone too | the user is back, or a sampled id is   | `query.progress` |

So an id counts as gone only if it was asked for after the user's delete. Only a recheck relies on a sample:
an erasure that follows a finished one asks for every id again.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

import httpx

from ...copies import CopyClass, Doubt, OutOfTime, ReadResult, SubjectQuery
from ...http.api import ListShifted, StrangeAnswer, json_bytes, require_time

Row = dict[str, Any]
T = TypeVar("T")

PAGE = 100
_SAMPLE = 2
"""How many gone ids of each kind a recheck asks for again."""
_NEVER_SAMPLED = ("hidden_episode",)
"""These can be asked for only while a project setting is on, which its owner may turn off again."""
_MOST_SURVIVORS = 25
"""A read-back stops asking by id at this many rows, since more would not change the class's verdict."""
_LISTS_AND_COUNTS = ("items", "messages", "threads", "status", "total_count", "total_size", "next_cursor")


class Send(Protocol):
    def __call__(
        self, line: str, *ids: str, query: Row | None = None, body: Any = None, deadline: float | None = None
    ) -> httpx.Response: ...


class Answer(NamedTuple):
    body: Any
    cursor: str | None
    """The next page's, if it came in a header."""


class Session:
    def __init__(self, send: Send, query: SubjectQuery) -> None:
        self._send, self.query, self.progress = send, query, query.progress
        self.deadline = query.deadline
        self.user_gone: bool | None = None
        """None until the user has been read."""
        self._answers: dict[str, Answer | None] = {}
        self._lasting: dict[str, Row | None] = {}
        self._steps: set[str] = set()
        self._has_deleted = False
        self._out_of_time: OutOfTime | None = None
        self._sampled: set[tuple[str, str]] = set()
        self._is_repeat = self.progress.pop("finished", False)  # An earlier run read every class to its end.
        for kind, gone in self.progress.get("gone", {}).items() if self._is_repeat else ():
            if kind not in _NEVER_SAMPLED:
                self._sampled.update((kind, key) for key in gone[:_SAMPLE])
                del gone[:_SAMPLE]  # They go to the back, so the next recheck takes others.

    @classmethod
    def of(cls, send: Send, query: SubjectQuery) -> "Session":
        """Return the query's session. A new deadline starts a new one, since time has passed."""
        session: Session | None = query.kept.get(cls)
        if not session or session.deadline != query.deadline or session.progress is not query.progress:
            session = query.kept[cls] = cls(send, query)
        return session

    def begin(self, step: str) -> None:
        """Start a class's read or purge. If the step is a repeat, or follows a delete, answers are stale."""
        if step in self._steps or self._has_deleted:
            empty = {key: each for key, each in self._answers.items() if _is_empty(each)}
            self._answers = empty if self.user_gone else {}
            self._steps, self._has_deleted, self.user_gone = set(), False, None
        self._steps.add(step)

    def ask(self, line: str, *ids: str, query: Row | None = None, body: Any = None) -> Answer | None:
        """Return the answer to a read, or None for a 404. Any other failure raises."""
        key = json_bytes([line, ids, query, body]).decode()
        if key not in self._answers:
            # The user is read afresh by every attempt.
            resumable = self.query.is_inventory and self.user_gone is not None
            inventory = self.progress.setdefault("inventory", {}) if resumable else {}
            if key in inventory:
                return Answer(*inventory[key]) if inventory[key] else None
            response = self._response(line, *ids, query=query, body=body)
            answer = Answer(response.json(), response.headers.get("zep-next-cursor")) if response else None
            self._answers[key] = answer
            inventory[key] = answer and resumable and [_ids_only(answer.body), answer.cursor]
        return self._answers[key]

    def get(self, line: str, *ids: str, query: Row | None = None, body: Any = None) -> Row | None:
        """Return one JSON object, or None for a 404."""
        if not (answer := self.ask(line, *ids, query=query, body=body)):
            return None
        if not isinstance(answer.body, dict):
            raise StrangeAnswer(answer.body)
        return answer.body

    def get_afresh(self, line: str, *ids: str) -> Any:
        """Return an answer that time alone changes, such as a task's state, or None for a 404."""
        response = self._response(line, *ids)
        return response and response.json()

    def get_once(self, line: str) -> Row | None:
        """Return an object that no delete changes, such as the project."""
        if not self._lasting.get(line):
            self._lasting[line] = self.get(line)
        return self._lasting[line]

    def remove(self, line: str, *ids: str) -> Any:
        """Send a delete, and return its answer. Return None if there was nothing to delete."""
        self._has_deleted = True
        response = self._response(line, *ids)
        return (response.json() if response.content else {}) if response else None

    def begin_erasure(self) -> None:
        """Go on with an unfinished run's work, but take nothing on trust from one that finished."""
        if self._is_repeat:
            self._is_repeat, gone = False, self.progress.get("gone", {})
            self._sampled.clear()
            self.progress["gone"] = {kind: gone[kind] for kind in _NEVER_SAMPLED if kind in gone}
            self.progress.pop("empty", None)

    def remove_user(self, line: str, *ids: str) -> Any:
        """Send the user's delete, unless an earlier attempt has, and the user is gone."""
        if self.user_gone and self.progress.get("deleted"):
            return None
        if (answer := self.remove(line, *ids)) is not None:
            self.saw_user(gone=False)  # Whatever was read so far was read before the delete.
        self.progress["deleted"] = True
        return answer

    def saw_user(self, *, gone: bool) -> None:
        self.user_gone = gone
        if not gone:
            self._forget_what_is_gone()

    def survivors(self, kind: str, keys: Iterable[str], fetch: Callable[[str], T | None]) -> dict[str, T]:
        """Return what a read finds of the remembered ids that no listing showed."""
        query = self.query
        if query.is_inventory and (not self.user_gone or self.progress.get("deleted")):
            return {}  # Their ids are sealed, and the read-back asks for them.
        most = _MOST_SURVIVORS if query.may_write and not query.is_inventory else None
        return dict(islice(self.each_survivor(kind, keys, fetch), most))

    def each_survivor(
        self, kind: str, keys: Iterable[str], fetch: Callable[[str], T | None]
    ) -> Iterator[tuple[str, T]]:
        """Ask for each id that has not been seen gone, and yield those that are there."""
        keys, given = set(keys), set[str]()
        for key in sorted(keys - self.seen_gone(kind)):
            if found := fetch(key):
                if (kind, key) in self._sampled:  # One has come back, so any other may have.
                    self._forget_what_is_gone()
                    yield from self.each_survivor(kind, keys - given, fetch)
                    return
                given.add(key)
                yield key, found
            elif self.user_gone:
                self.progress.setdefault("gone", {}).setdefault(kind, []).append(key)

    def seen_gone(self, kind: str) -> set[str]:
        return set(self.progress.get("gone", {}).get(kind, ()))

    def until_empty(self, name: str, read: Callable[[], list[T]]) -> list[T]:
        """Make a costly read, unless it has come back empty since the user went."""
        if name in self.progress.get("empty", ()):
            return []
        if not (found := read()) and self.user_gone:
            self.progress.setdefault("empty", []).append(name)
        return found

    def find(self, name: str, read: Callable[[], ReadResult], *, is_last: bool) -> ReadResult:
        self.begin(f"find {name}")
        try:
            result = read()
        except (StrangeAnswer, ListShifted):
            self.progress.pop("inventory", None)  # Or the next attempt would be given the same answers.
            raise
        if result.doubt is Doubt.STRANGE_ANSWER:
            self.progress.pop("inventory", None)
        if is_last and not self._out_of_time and not self.query.is_inventory and self.user_gone:
            self.progress["finished"] = True
        return result

    def _forget_what_is_gone(self) -> None:
        self._sampled.clear()
        for name in ("gone", "empty", "deleted"):
            self.progress.pop(name, None)

    def _response(
        self, line: str, *ids: str, query: Row | None = None, body: Any = None
    ) -> httpx.Response | None:
        if self._out_of_time:
            raise self._out_of_time
        try:
            require_time(self.deadline)
            response = self._send(line, *ids, query=query, body=body, deadline=self.deadline)
        except OutOfTime as error:
            self._out_of_time = error  # Nothing more is sent, so the next run goes on from here.
            raise
        if not self.query.is_inventory:
            self.progress.pop("inventory", None)
        return None if response.status_code == 404 else response.raise_for_status()


def copy_classes(
    session_of: Callable[[SubjectQuery], Session], classes: Sequence[CopyClass]
) -> Sequence[CopyClass]:
    """Return the classes, with each read and purge made a step of its query's session."""

    def find(copy: CopyClass, query: SubjectQuery) -> ReadResult:
        return session_of(query).find(copy.name, partial(copy.find, query), is_last=copy is classes[-1])

    def purge(name: str, remove: Callable[[SubjectQuery], None], query: SubjectQuery) -> None:
        session_of(query).begin(f"purge {name}")
        remove(query)

    return [
        replace(each, find=partial(find, each), purge=each.purge and partial(purge, each.name, each.purge))
        for each in classes
    ]


def _is_empty(answer: Answer | None) -> bool:
    if answer is None:
        return True
    body = answer.body
    return not answer.cursor and not (any(body.values()) if isinstance(body, dict) else body)


def _ids_only(value: Any) -> Any:
    """Return an answer without its text, which the ledger must not keep."""
    if isinstance(value, list):
        return [_ids_only(each) for each in value if isinstance(each, dict)]
    if not isinstance(value, dict):
        return None
    return {
        name: _ids_only(each) if isinstance(each, list | dict) else each
        for name, each in value.items()
        if name.endswith(("uuid", "_id")) or name in _LISTS_AND_COUNTS
    }

"""The read path for one HTTP request, at an SDK's transport or in the relay.

The door calls `begin`, sends the request, and gives the reply to `finish` if the read `needs_answer`.
Otherwise it may stream the reply as it comes.
"""

import json
from functools import cached_property, partial
from typing import Any

from ...adapters.calls import Call, Effect
from ...adapters.http.messages import Reply, Request
from ...adapters.http.store import RoutedStore
from .read_path import ReadPath
from .screen import Screen
from .watch import Known

_OF_THE_OLD_BODY = frozenset(
    b"content-length content-encoding transfer-encoding etag digest content-md5".split()
)


class HttpRead:
    _before: Known

    def __init__(
        self, path: ReadPath, store: RoutedStore, request: Request, *, as_caller: bool = False
    ) -> None:
        """With `as_caller`, whatever Quietus asks the store carries the request's own credentials."""
        self._path, self._store, self._request, self._as_caller = path, store, request, as_caller
        self._screens: dict[str, Screen] = {}

    def begin(self) -> None:
        """Raise if the request must not be sent: the store would make its summary from restricted data."""
        self._before = self._path.now()
        if self._before.restricted.anything and self._call.summary:
            self._screen(self._before).require_clear(self._call)

    async def abegin(self) -> None:
        if (known := self._path.if_fresh()) and not known.restricted.anything:
            self._before = known
        else:
            await self._path.off_loop(self.begin)

    def needs_answer(self) -> bool:
        known = self._path.if_fresh() or self._before
        return (known.restricted.anything or self._path.is_logged) and self._call.effect is Effect.READ

    def finish(self, reply: Reply, actor: str | None = None) -> Reply:
        return self._finish(self._path.now(), reply, actor)

    async def afinish(self, reply: Reply, actor: str | None = None) -> Reply:
        known = await self._path.anow()
        finish = partial(self._finish, known, reply, actor)
        return await self._path.off_loop(finish) if known.restricted.anything else finish()

    @cached_property
    def _call(self) -> Call:
        return self._store.read_call(self._request)

    def _screen(self, known: Known) -> Screen:
        if (change := known.restricted.change) not in self._screens:
            store = self._store.as_caller(self._request.headers) if self._as_caller else self._store
            self._screens[change] = self._path.screen(known, store)
        return self._screens[change]

    def _finish(self, known: Known, reply: Reply, actor: str | None) -> Reply:
        if not (200 <= reply.status < 300 and reply.body):
            return reply
        answer: Any = reply.json()
        if answer is None and reply.body.strip() != b"null":
            answer = reply.body
        shown = self._screen(known).sifted(self._call, answer) if known.restricted.anything else answer
        self._path.log(self._call, shown, actor)
        if shown is answer:
            return reply
        body = json.dumps(shown).encode()
        headers = [(name, value) for name, value in reply.headers if name.lower() not in _OF_THE_OLD_BODY]
        return Reply(reply.status, [*headers, (b"content-length", b"%d" % len(body))], body)

"""A store of kind `http` that remembers when each write arrived, landed and was deleted.

A slow write lands only at the end of its delay, whether or not its sender is still there.
"""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass

from aiohttp import web

SLOWEST = 1.0


@dataclass
class Row:
    serial: int
    subject: str
    arrived: float
    landed: bool = False
    listed: bool = False
    """A listing showed it at once. One that was delayed may have come too late for its caller."""
    deleted: float = math.inf


@web.middleware
async def _let_callers_die(request, handler):
    try:
        return await handler(request)
    except ConnectionResetError:  # A killed sidecar's request, cut off before its end.
        raise web.HTTPBadRequest from None


class Store:
    def __init__(self, random):
        self._random = random
        self.seen, self.by_subject, self.looks = [], defaultdict(list), defaultdict(list)
        self.delays = {}
        """For a subject's next write, in place of a random one."""
        self.traps = {}
        """Awaited when a subject's next delete arrives. That delete is then lost."""

    def holds(self, subject):
        return [row for row in self.by_subject[subject] if row.landed and row.deleted == math.inf]

    async def start(self, listener):
        app = web.Application(middlewares=[_let_callers_die])
        routes = {"/add": self._add, "/delete": self._delete, "/get_all": self._get_all}
        app.add_routes([web.post(path, handler) for path, handler in routes.items()])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        return runner

    async def _add(self, request):
        body = await request.json()
        row = Row(int(body["text"]), body["subject_id"], time.time())
        self.seen.append(row)
        self.by_subject[row.subject].append(row)
        await asyncio.sleep(self.delays.pop(row.subject, None) or self._delay())
        row.landed = True
        return web.json_response({"id": f"m{row.serial}"})

    async def _delete(self, request):
        subject = (await request.json())["subject_id"]
        if trap := self.traps.pop(subject, None):
            await trap()
            raise web.HTTPServiceUnavailable
        await asyncio.sleep(self._delay())
        for row in self.holds(subject):
            row.deleted = time.time()
        return web.json_response({})

    async def _get_all(self, request):
        subject = (await request.json())["subject_id"]
        self.looks[subject].append(time.time())
        rows, delay = self.holds(subject), self._delay()
        for row in rows:
            row.listed |= not delay
        await asyncio.sleep(delay)
        return web.json_response([{"id": f"m{row.serial}", "text": str(row.serial)} for row in rows])

    def _delay(self):
        return self._random.uniform(0.05, SLOWEST) if self._random.random() < 0.05 else 0

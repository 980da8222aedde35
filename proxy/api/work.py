"""The governor behind the routes, and running its work."""

import asyncio
from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import Depends, Request

from ...governance import Governor
from ...governance.actor import acting_as
from ...governance.config.model import Config
from ...governance.two_people import at_door

T = TypeVar("T")


async def _governor(request: Request) -> Governor:
    governor: Governor = request.app.state.governor
    governor.store_set.adopt_loop()
    return governor


TheGovernor = Annotated[Governor, Depends(_governor)]


async def _config(request: Request) -> Config:
    config: Config = request.app.state.settings.config
    return config


TheConfig = Annotated[Config, Depends(_config)]


async def to_its_end(governor: Governor, actor: str | None, work: Callable[[], T]) -> T:
    """Run work that has a time-out. Neither a caller who hangs up nor the process's exit abandons it."""
    with at_door(), acting_as(actor=actor):
        running = governor.store_set.threads.lasting_erasures.start(work)
    return await asyncio.wrap_future(running)

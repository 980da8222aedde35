"""The webhook that Fides calls before it runs a privacy request."""

from datetime import timedelta
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header
from pydantic import BaseModel

from ....governance.errors import NotFoundError
from ....governance.fides.intake import FidesCall, Terms, take
from ..auth import DeskCaller
from ..errors import documented
from ..work import TheConfig, TheGovernor, to_its_end

router = APIRouter(tags=["requests"], responses=documented({409: "The id belongs to a different request."}))


class FidesAnswer(BaseModel):
    halt: bool


@router.post("/v1/wrap/fides")
async def take_fides_request(
    caller: DeskCaller,
    governor: TheGovernor,
    config: TheConfig,
    body: FidesCall,
    reply_to: Annotated[str | None, Header()] = None,
    reply_to_token: Annotated[str | None, Header()] = None,
) -> FidesAnswer:
    """Take a request from Fides, as its `two_way` pre-execution policy webhook.

    An erasure is halted, and is resumed at the configured address once its receipt is verified.
    """
    if not (fides := config.fides):
        raise NotFoundError("Fides is not configured: give its url under [fides] in quietus.toml")
    if not (caller.is_admin or caller.name == fides.token_name):  # The schedule erases what comes in here.
        caller.refuse("only the token that `token_name` names, under [fides], may speak for Fides")
    lifetime = timedelta(minutes=fides.token_minutes)
    terms = Terms(fides.subject_identities, fides.regulation, lifetime, config.resolver is not None)
    work = partial(take, governor.store_set, terms, body, reply_to, reply_to_token)
    return FidesAnswer(halt=await to_its_end(governor, caller.name, work))

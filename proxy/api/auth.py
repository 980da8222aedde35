"""Identifying a route's caller by their token, and checking their role.

A route that takes its caller's name refuses every token that is limited by store or by prefix. A route that
honours a limit says so with `within`, and is given a `Reach` to ask.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import State

from ...governance.auth import Access, Grant, Limit, Needed, Role
from ...governance.reach import Reach

_bearer = HTTPBearer(auto_error=False, description="From `quietus token create`, or `QUIETUS_ADMIN_TOKEN`.")


class Need(NamedTuple):
    roles: Needed
    honours: Limit


def within(honours: Limit, *roles: Role) -> Callable[..., Reach]:
    """Return a dependency that admits any of the roles, and a token that has no limits but these."""

    def reach(
        request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
    ) -> Reach:
        state, route = request.app.state, f"{request.method} {request.scope['route'].path_format}"
        access: Access = state.access
        token = bearer.credentials if bearer else None
        grant = None if state.settings.no_auth else access.admit(token, roles, route, honours)
        return reach_of(state, grant, route)

    vars(reach)["need"] = Need(roles, honours)  # `ApiDoor` checks it before the body is read.
    return reach


def require(*roles: Role | str) -> Callable[..., object]:
    """Return a dependency that admits any of the roles. It gives the name, or None under `no_auth`."""
    unlimited = Depends(within(Limit.NONE, *map(Role, roles)))

    async def principal(caller: Annotated[Reach, unlimited]) -> str | None:
        return caller.name

    return principal


def reach_of(state: State, grant: Grant | None, route: str) -> Reach:
    return Reach(state.governor.store_set, grant, partial(state.access.note_refusal, grant, route))


Admin = Annotated[str | None, Depends(require(Role.ADMIN))]
Desk = Annotated[str | None, Depends(require(Role.DESK))]
Auditor = Annotated[str | None, Depends(require(Role.AUDITOR))]
Verifier = Annotated[str | None, Depends(require(Role.READ, Role.AUDITOR))]
DeskCaller = Annotated[Reach, Depends(within(Limit.NONE, Role.DESK))]

ReaderWithin = Annotated[Reach, Depends(within(Limit.BOTH, Role.READ))]
WriterWithin = Annotated[Reach, Depends(within(Limit.BOTH, Role.WRITE))]
AdminWithin = Annotated[Reach, Depends(within(Limit.BOTH, Role.ADMIN))]

# These span every store, as a verdict does, so a token that is limited to some stores is refused.
AdminByPrefix = Annotated[Reach, Depends(within(Limit.PREFIX, Role.ADMIN))]
DeskByPrefix = Annotated[Reach, Depends(within(Limit.PREFIX, Role.DESK))]
HoldsByPrefix = Annotated[Reach, Depends(within(Limit.PREFIX, Role.HOLDS))]
HoldsReader = Annotated[Reach, Depends(within(Limit.PREFIX, Role.HOLDS, Role.AUDITOR))]
ReceiptReader = Annotated[Reach, Depends(within(Limit.PREFIX, Role.READ, Role.DESK, Role.AUDITOR))]
CertificateReader = Annotated[Reach, Depends(within(Limit.PREFIX, Role.DESK, Role.AUDITOR))]

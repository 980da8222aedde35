"""Identifying a route's caller by their token, and checking their role."""

from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from ...governance.auth import Access, Role

_bearer = HTTPBearer(auto_error=False, description="From `quietus token create`, or `QUIETUS_ADMIN_TOKEN`.")


def require(role: Role | str) -> Callable[..., str | None]:
    """Return a dependency that checks the role and gives the caller's name, or None under `no_auth`."""
    needed = Role(role)

    def principal(
        request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
    ) -> str | None:
        if request.app.state.settings.no_auth:
            return None
        access: Access = request.app.state.access
        route = f"{request.method} {request.scope['route'].path_format}"
        return access.authorize(bearer.credentials if bearer else None, needed, route)

    vars(principal)["role"] = needed  # `ApiDoor` checks it before the body is read.
    return principal


Reader = Annotated[str | None, Depends(require(Role.READ))]
Writer = Annotated[str | None, Depends(require(Role.WRITE))]
Admin = Annotated[str | None, Depends(require(Role.ADMIN))]

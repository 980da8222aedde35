"""Reading whose chat turns a `session_scope` names.

A scope is `agent_id=a&run_id=r&user_id=u`, with any of the three left out. Mem0 escapes `%`, `&` and `=` in
each value, but up to 2.0.17 it did not, and those rows outlive an upgrade. Only a mark tells them apart.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import unquote

from ..calls import FieldValue
from ..rights.scopes import values_in

SCOPE_FIELDS = ("user_id", "agent_id", "run_id")

_VALUE = r"(?:[^%&=]|%25|%26|%3D)+"
_FIELDS = "(?:agent_id=(?P<agent_id>{0}){1})?(?:run_id=(?P<run_id>{0}){1})?(?:user_id=(?P<user_id>{0}))?"
_READINGS = {
    escaped: re.compile(_FIELDS.format(value, r"(?:&|\Z)"), re.DOTALL)
    for escaped, value in ((True, _VALUE), (False, ".+?"))
}
_USER = re.compile("&user_id=")


def scopes_of(
    arguments: Mapping[str, Any], ids: Collection[str] = ("agent_id", "run_id")
) -> tuple[FieldValue, ...]:
    """Return the scopes that a call's own `ids` and its metadata name. Metadata cannot set those ids."""
    own = values_in({name: arguments.get(name) for name in ids})
    return (*own, *values_in(arguments.get("metadata"), but=(*SCOPE_FIELDS, *ids)))


def escape(user: str) -> str:
    return user.replace("%", "%25").replace("&", "%26").replace("=", "%3D")


def ids_in(scope: str, *, escaped: bool) -> dict[str, str]:
    """Return the ids that a scope names, by field. Empty if it cannot have been written in that way."""
    match = _READINGS[escaped].fullmatch(scope)
    named = match.groupdict().items() if match else ()
    return {name: unquote(value) if escaped else value for name, value in named if value}


def escaped_user(scope: str) -> str | None:
    """Return the user that a scope names if it is escaped. None if it names none, or cannot be escaped."""
    return ids_in(scope, escaped=True).get("user_id")


def unescaped_users(scope: str) -> set[str]:
    """Return each user that a scope may name if it is not escaped."""
    if scope.startswith("user_id="):
        return {scope.removeprefix("user_id=")} - {""}
    return {scope[match.end() :] for match in _USER.finditer(scope)} - {""}


def users_in(scope: str) -> set[str]:
    """Return the user that each reading of a scope names."""
    return {user for user in (*unescaped_users(scope), escaped_user(scope)) if user}


def user_of(scope: str, *, escaped: bool) -> str | None:
    """Return the one user that a scope most likely names, given how its writer spells scopes."""
    return (escaped_user(scope) if escaped else None) or min(unescaped_users(scope), key=len, default=None)

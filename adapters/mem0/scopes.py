"""Reading whose chat turns a `session_scope` names.

A scope is `agent_id=a&run_id=r&user_id=u`, with any of the three left out. Mem0 escapes `%`, `&` and `=` in
each value, but up to 2.0.17 it did not, and those rows outlive an upgrade. Only a mark tells them apart.
"""

import re
from urllib.parse import unquote

SCOPE_FIELDS = ("user_id", "agent_id", "run_id")

_VALUE = r"(?:[^%&=]|%25|%26|%3D)+"
_ESCAPED = re.compile(rf"(?:agent_id={_VALUE}(?:&|\Z))?(?:run_id={_VALUE}(?:&|\Z))?(?:user_id=({_VALUE}))?")
_USER = re.compile("&user_id=")


def escape(user: str) -> str:
    return user.replace("%", "%25").replace("&", "%26").replace("=", "%3D")


def escaped_user(scope: str) -> str | None:
    """Return the user that a scope names if it is escaped. None if it names none, or cannot be escaped."""
    match = _ESCAPED.fullmatch(scope)
    return unquote(match[1]) if match and match[1] else None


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

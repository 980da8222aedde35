"""Reading whose chat turns a `session_scope` names.

A scope is `agent_id=a&run_id=r&user_id=u`, with any of the three left out. Mem0 escapes `%`, `&` and `=` in
each value, but 2.0.0 did not, and its rows outlive an upgrade. Nothing in a row says which version wrote it.
"""

import re
from urllib.parse import unquote

_VALUE = r"(?:[^%&=]|%25|%26|%3D)+"
_ESCAPED = re.compile(rf"(?:agent_id={_VALUE}(?:&|\Z))?(?:run_id={_VALUE}(?:&|\Z))?(?:user_id=({_VALUE}))?")
_USER = re.compile("&user_id=")


def escape(user: str) -> str:
    return user.replace("%", "%25").replace("&", "%26").replace("=", "%3D")


def escaped_user(scope: str) -> str | None:
    """Return the user that a scope names if it is escaped. None if it names none, or cannot be escaped."""
    match = _ESCAPED.fullmatch(scope)
    return unquote(match[1]) if match and match[1] else None


def users_in(scope: str) -> set[str]:
    """Return the user that each reading of a scope names."""
    if scope.startswith("user_id="):
        users = {scope.removeprefix("user_id=")}
    else:
        users = {scope[match.end() :] for match in _USER.finditer(scope)}
    return {user for user in (*users, escaped_user(scope)) if user}

"""Whom a read over HTTP asks about. A read that no rule knows is anybody's."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from ..calls import Call, Effect
from .json_limits import TooDeep, TooManyValues
from .messages import Request, SlowCharset, UnreadableRequest
from .routes import Reading, Route

_ROUTE = Route("read", Effect.READ)
_ANYBODYS = Call("read", Effect.READ, anybody=True)


@dataclass(frozen=True)
class ReadRule:
    path: str
    """A regular expression for the path, without its outer slashes. Its named groups are `path`'s fields."""
    _: KW_ONLY
    subjects: Sequence[str] = ()
    objects: Mapping[str, str] = field(default_factory=dict)
    """As in a `Route`. The store answers with the data of these subjects and objects, and no other."""
    impersonal: bool = False
    """The answer holds no subject's data."""
    summary: bool = False


def named(name: str) -> str:
    """Return the expression for one segment of a path, under this name."""
    return f"(?P<{name}>[^/%]+)"


def read_call(rules: Sequence[ReadRule], request: Request, normalize: Callable[[str], str]) -> Call:
    """Return what a read asks about. If its answer holds nobody's data, its effect is `admin`."""
    try:
        calls = [each for path in request.paths() for each in _readings(rules, request, "/".join(path))]
    except (UnreadableRequest, TooDeep, TooManyValues, SlowCharset):
        return _ANYBODYS
    if all(each.effect is Effect.ADMIN for each in calls):
        return calls[0]
    subjects = dict.fromkeys(normalize(subject) for each in calls for subject in each.subjects)
    return Call(
        "read",
        Effect.READ,
        tuple(subject for subject in subjects if subject.strip(" *")),
        tuple(dict.fromkeys(item for each in calls for item in each.objects)),
        anybody=any(each.anybody for each in calls) or not all(each.strip(" *") for each in subjects),
        summary=any(each.summary for each in calls),
    )


def _readings(rules: Sequence[ReadRule], request: Request, path: str) -> list[Call]:
    for rule in rules:
        if match := re.fullmatch(rule.path, path, re.IGNORECASE):
            if rule.impersonal:
                return [replace(_ANYBODYS, effect=Effect.ADMIN)]
            has_body = any("body" in place for place in (*rule.subjects, *rule.objects))
            bodies: list[Any] = request.bodies() if has_body else [None]
            query = request.parameters()
            return [_call(rule, Reading(_ROUTE, match.groupdict(), query, [body])) for body in bodies]
    return [_ANYBODYS]


def _call(rule: ReadRule, reading: Reading) -> Call:
    subjects = tuple(value for place in rule.subjects for value in reading.values(place))
    objects = reading.object_ids(rule.objects)
    return Call(
        "read", Effect.READ, subjects, objects, anybody=not (subjects or objects), summary=rule.summary
    )

"""A store's route table: what each request is, and where its subjects and objects are.

A route locates subjects and objects with JMESPath expressions over `path`, `query`, `body` and, once the
store has replied, `answer`. A query parameter is always a list, since it may be repeated.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import jmespath

from ..calls import Call, Effect, FieldValue, ObjectId
from .messages import Request, UnreadableRequest

_SAFE = ("GET", "HEAD", "OPTIONS")


@dataclass(frozen=True)
class Route:
    line: str
    """The method and the path's template, such as `PUT /v1/memories/{memory_id}/`."""
    effect: Effect
    _: KW_ONLY
    subjects: Sequence[str] = ()
    objects: Mapping[str, str] = field(default_factory=dict)
    """The existing objects that a request addresses: each expression, with the kind that it finds."""
    makes: Mapping[str, str] = field(default_factory=dict)
    """The objects that a request makes, in the same form as `objects`."""
    queued: bool = False
    """The store may answer before it has done the work."""
    anybody: bool = False
    reads_body: bool = False
    """Its scopes are in its body, though none of the expressions above is."""
    refine: Callable[[Call, "Reading"], Call] | None = None
    """Adjusts the call, for a route whose effect depends on its arguments."""


def reads(*lines: str) -> list[Route]:
    return [Route(line, Effect.READ) for line in lines]


def administration(*lines: str) -> list[Route]:
    return [Route(line, Effect.ADMIN) for line in lines]


@dataclass(frozen=True)
class Reading:
    """One parsed request, with the route that it matched."""

    route: Route
    path: Mapping[str, str]
    query: Mapping[str, list[str]]
    bodies: Sequence[Any]

    def values(self, expression: str, answer: Any = None) -> list[str]:
        """Return the values, as text, that an expression finds under any reading of the body."""
        documents = (
            {"path": self.path, "query": self.query, "body": b, "answer": answer} for b in self.bodies
        )
        return list(
            dict.fromkeys(text for each in documents for text in _texts(jmespath.search(expression, each)))
        )

    def object_ids(self, places: Mapping[str, str], answer: Any = None) -> tuple[ObjectId, ...]:
        found = (
            ObjectId(kind, value) for place, kind in places.items() for value in self.values(place, answer)
        )
        return tuple(dict.fromkeys(found))


class RouteTable:
    def __init__(
        self,
        routes: Iterable[Route],
        *,
        subject_field: str = "user_id",
        idempotent: bool = False,
        scopes: Callable[[Reading], Iterable[FieldValue]] | None = None,
    ) -> None:
        """Index the routes.

        A request that matches no route is an unclassified write, whose subject is in `subject_field`, if
        it has one. An `idempotent` store applies the retries under one `Idempotency-Key` at most once.
        `scopes` gives the scopes other than the user to which a request adds.
        """
        self._idempotent, self._scopes = idempotent, scopes
        self._routes: dict[tuple[str, int], list[tuple[list[str], Route]]] = defaultdict(list)
        self._literal: dict[tuple[str, ...], Route] = {}
        for route in routes:
            method, _, template = route.line.partition(" ")
            segments = [segment for segment in template.split("/") if segment]
            if "{" in template:
                self._routes[method, len(segments)].append((segments, route))
            else:
                self._literal.setdefault((method, *map(str.lower, segments)), route)
        for candidates in self._routes.values():
            candidates.sort(key=lambda candidate: [segment.startswith("{") for segment in candidate[0]])
        places = [f"{part}.{subject_field}" for part in ("query", "body", "body.filters")]
        self._unknown = Route("unknown route", Effect.UNCLASSIFIED, subjects=places, anybody=True)

    def match(self, method: str, segments: Sequence[str]) -> tuple[Route, dict[str, str]] | None:
        if literal := self._literal.get((method, *map(str.lower, segments))):
            return literal, {}
        for template, route in self._routes.get((method, len(segments)), ()):
            pairs = list(zip(template, segments, strict=True))
            if all(part.startswith("{") or part.lower() == segment.lower() for part, segment in pairs):
                return route, {part[1:-1]: segment for part, segment in pairs if part.startswith("{")}
        return None

    def call(self, request: Request, normalize_subject: Callable[[str], str]) -> Call | None:
        """Classify a request, and return None for a read. An unlisted GET, HEAD or OPTIONS is a read."""
        writes: list[tuple[Route, dict[str, str]]] = []
        unknown = may_read = False
        for method in request.methods():
            for segments in request.paths():
                if not (match := self.match(method, segments)):
                    unknown = unknown or method not in _SAFE
                elif match[0].effect is Effect.READ:
                    may_read = True
                elif match not in writes:
                    writes.append(match)
        # If the store took the request for a read, its 200 must not count as its consent to a delete.
        if len(writes) > 1 or (writes and (may_read or len(request.methods()) > 1)):
            raise UnreadableRequest(
                400, "ambiguous_write", "servers read this method or path in different ways: spell it plainly"
            )
        if not writes and not unknown:
            return None
        route, path = writes[0] if writes else (self._unknown, {})
        reading = Reading(route, path, request.parameters(), self._bodies(route, request))
        named = (normalize_subject(value) for place in route.subjects for value in reading.values(place))
        call = Call(
            route.line,
            route.effect,
            subjects=tuple(dict.fromkeys(filter(None, named))),
            objects=reading.object_ids(route.objects),
            content=request.body if route.effect.adds else b"",
            anybody=route.anybody or route.effect is Effect.RESET,
            retry_key=request.headers.get("idempotency-key") if self._idempotent else None,
            reading=reading,
            scopes=tuple(self._scopes(reading)) if self._scopes and route.effect.adds else None,
        )
        if route.effect is Effect.DELETE_SUBJECT and len(call.subjects) > 1:
            call = replace(call, effect=Effect.DELETE)
        return route.refine(call, reading) if route.refine else call

    def _bodies(self, route: Route, request: Request) -> list[Any]:
        places = (*route.subjects, *route.objects, *route.makes)
        if not (route.reads_body or any("body" in place for place in places)):
            return [None]
        try:
            return request.bodies()
        except UnreadableRequest:
            if route is not self._unknown:
                raise
            request.plain_body()  # An upload may pass. An encoding that could hide JSON may not.
            return [None]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for each in value:
            yield from _texts(each)
    elif value is not None and not isinstance(value, dict):
        yield str(value)

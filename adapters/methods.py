"""Stores that live in this process, and are governed method by method.

A call that cannot be read is anybody's, never nobody's.
"""

import copy
import functools
import inspect
import json
import os
import secrets
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from operator import attrgetter
from typing import Any

from .answers import objects_made
from .calls import Call, Effect, Outcome, Status
from .store import Store

Arguments = Mapping[str, Any]
UNNAMED = "*"
"""Among a call's arguments, the key of the positional ones that no parameter names."""
_ENCODER = json.JSONEncoder(default=repr, skipkeys=True)
_tokens: dict[int, str] = {}


class MethodStore(Store):
    effects: Mapping[str, Effect]

    def __init__(self, client: Any) -> None:
        self.client, self._token = client, _token_of(client)

    @property
    def client_id(self) -> str:
        """The store's marker, or else this client object in this process: its data may be in its memory."""
        return self.marker or f"{self._token}/{os.getpid()}"

    def effect(self, method: str) -> Effect:
        return self.effects.get(method, Effect.UNCLASSIFIED)

    def call(self, method: str, args: tuple[Any, ...], kwargs: Arguments) -> Call:
        names, defaults = parameters(attrgetter(method)(self.client))
        if len(args) > len(names):
            names, defaults = _with_overridden(self.client, method, names, defaults)
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        # With a name both by position and by keyword, the position means something else.
        if len(args) > len(names) or len(given) < len(args) + len(kwargs):
            given[UNNAMED] = args[len(names) :] or args
        return self.describe(method, given, defaults)

    def read_call(self, method: str, args: tuple[Any, ...], kwargs: Arguments) -> Call:
        """Return whom or what a read asks about. One that cannot be read is anybody's."""
        try:
            return self.call(method, args, kwargs)
        except Exception:
            return Call(method, Effect.READ, anybody=True)

    def call_of_add(self, text: str, subject: str) -> Call | None:
        stand_in = copy.copy(self)
        stand_in.client = _StopsAtWrite(self)
        try:
            self.resolve(stand_in.add_verbatim(text, subject))
        except _Stopped as stopped:
            return stopped.call
        return None

    @abstractmethod
    def describe(self, method: str, given: Arguments, defaults: Arguments) -> Call:
        """Return the meaning of a call other than a read, given its arguments by name."""

    def foreign_arguments(self, method: str, given: Arguments, package: str) -> set[str] | None:
        """Return the arguments of an overridden method that the vendor's own does not have.

        Return None if the method is the vendor's, or if the vendor has none of that name.
        """
        if _is_from(attrgetter(method)(self.client), package):
            return None
        own = next((each for each in _definitions(self.client, method) if _is_from(each, package)), None)
        return None if own is None else given.keys() - _names_of_function(own)

    def outcome(self, call: Call, answer: Any) -> Outcome:
        return Outcome(Status.APPLIED, objects_made(answer) if call.effect is Effect.WRITE else None)


class _Stopped(Exception):
    def __init__(self, call: Call) -> None:
        self.call = call


class _StopsAtWrite:
    """Stands in for a client, and raises with the first write that it is asked to make."""

    def __init__(self, store: MethodStore) -> None:
        self.__store = store

    def __getattr__(self, name: str) -> Any:
        def stop(*args: Any, **kwargs: Any) -> None:
            raise _Stopped(self.__store.call(name, args, kwargs))

        return stop if self.__store.effect(name) is Effect.WRITE else getattr(self.__store.client, name)


def live_client_ids() -> list[str]:
    """Return the `client_id` of each unmarked client that is alive in this process."""
    return [f"{token}/{os.getpid()}" for token in list(_tokens.values())]


def _token_of(client: object) -> str:
    """Return a random name for a client object, the same each time that it is wrapped."""
    token = secrets.token_hex(8)
    with suppress(TypeError):  # It takes no weak reference, so each wrapping counts as another client.
        if id(client) not in _tokens:
            weakref.finalize(client, _tokens.pop, id(client), None).atexit = False
        return _tokens.setdefault(id(client), token)
    return token


def id_text(value: object) -> str:
    """Return an id as the text that a store compares: an enum member's value, and not its name."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Enum):
        return id_text(value.value)
    if isinstance(value, int) and not isinstance(value, bool):
        return int.__repr__(value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def is_id(value: object) -> bool:
    """Whether a value's text names one thing. That of a container or of a plain object does not."""
    if isinstance(value, str | bytes | int | Enum):
        return True
    kind: Any = type(value)
    return not isinstance(value, Iterable) and kind.__str__ is not object.__str__


def content(arguments: Arguments) -> bytes:
    try:
        return _ENCODER.encode(arguments).encode()
    except ValueError:  # The arguments are circular. Whether to refuse them is the store's decision.
        return ascii(arguments).encode()


def takes(method: Callable[..., Any], argument: str) -> bool:
    names = _names_of_function(method.__func__) if inspect.ismethod(method) else _names(method)
    return argument in names


def may_take(method: Callable[..., Any], argument: str) -> bool:
    """Whether a method has this parameter, or takes any keyword, or does not say."""
    try:
        declared = inspect.signature(method).parameters.values()
    except ValueError:  # Written in C.
        return True
    return any(each.name == argument or each.kind is each.VAR_KEYWORD for each in declared)


def parameters(method: Callable[..., Any]) -> tuple[tuple[str, ...], Arguments]:
    """Return the names of a method's positional parameters, and the defaults of all its parameters."""
    if inspect.ismethod(method):
        names, defaults = _parameters_of_function(method.__func__)
        return names[1:], defaults
    return _parameters(method)


def _with_overridden(
    client: object, method: str, names: tuple[str, ...], defaults: Arguments
) -> tuple[tuple[str, ...], Arguments]:
    """Name what a method takes as `*args` after the method that it overrides, if the two begin alike."""
    if any(each.kind is each.VAR_POSITIONAL for each in _declared(attrgetter(method)(client))):
        for function in _definitions(client, method):
            inherited, their_defaults = _parameters_of_function(function)
            if inherited[1 : len(names) + 1] != names[: len(inherited[1:])]:
                break
            names, defaults = max(names, inherited[1:], key=len), {**their_defaults, **defaults}
    return names, defaults


def _definitions(client: object, method: str) -> list[Callable[..., Any]]:
    """Return the functions of this name in the client's classes, the overriding ones first."""
    path, _, name = method.rpartition(".")
    classes = type(attrgetter(path)(client) if path else client).__mro__
    return [function for each in classes if inspect.isfunction(function := vars(each).get(name))]


def _is_from(function: object, package: str) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] == package


def _declared(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # Written in C.
        return []


def _parameters(function: Callable[..., Any]) -> tuple[tuple[str, ...], Arguments]:
    declared = _declared(function)
    names = tuple(each.name for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD)
    return names, {each.name: each.default for each in declared if each.default is not each.empty}


def _names(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(each.name for each in _declared(function))


_names_of_function = functools.lru_cache(maxsize=1024)(_names)
_parameters_of_function = functools.lru_cache(maxsize=1024)(_parameters)

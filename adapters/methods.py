"""Stores that live in this process, and are governed method by method."""

import functools
import inspect
import json
from abc import abstractmethod
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from .answers import objects_made
from .calls import Call, Effect, Outcome, Status
from .store import Store

Arguments = Mapping[str, Any]
_ENCODER = json.JSONEncoder(default=repr, skipkeys=True)


class MethodStore(Store):
    effects: Mapping[str, Effect]

    def __init__(self, client: Any) -> None:
        self.client = client

    def effect(self, method: str) -> Effect:
        return self.effects.get(method, Effect.UNCLASSIFIED)

    def call(self, method: str, args: tuple[Any, ...], kwargs: Arguments) -> Call:
        names, defaults = parameters(attrgetter(method)(self.client))
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        if len(args) > len(names):
            given["*"] = args[len(names) :]
        return self.describe(method, given, defaults)

    @abstractmethod
    def describe(self, method: str, given: Arguments, defaults: Arguments) -> Call:
        """Return the meaning of a call other than a read, given its arguments by name."""

    def outcome(self, call: Call, answer: Any) -> Outcome:
        return Outcome(Status.APPLIED, objects_made(answer) if call.effect is Effect.WRITE else None)


def content(arguments: Arguments) -> bytes:
    try:
        return _ENCODER.encode(arguments).encode()
    except ValueError:  # The arguments are circular. Whether to refuse them is the store's decision.
        return ascii(arguments).encode()


def takes(method: Callable[..., Any], argument: str) -> bool:
    names = _names_of_function(method.__func__) if inspect.ismethod(method) else _names(method)
    return argument in names


def parameters(method: Callable[..., Any]) -> tuple[tuple[str, ...], Arguments]:
    """Return the names of a method's positional parameters, and the defaults of all its parameters."""
    if inspect.ismethod(method):
        names, defaults = _parameters_of_function(method.__func__)
        return names[1:], defaults
    return _parameters(method)


def _parameters(function: Callable[..., Any]) -> tuple[tuple[str, ...], Arguments]:
    try:
        declared = inspect.signature(function).parameters.values()
    except ValueError:  # Written in C.
        return (), {}
    names = tuple(each.name for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD)
    return names, {each.name: each.default for each in declared if each.default is not each.empty}


def _names(function: Callable[..., Any]) -> frozenset[str]:
    try:
        return frozenset(inspect.signature(function).parameters)
    except ValueError:  # Written in C.
        return frozenset()


_names_of_function = functools.lru_cache(maxsize=1024)(_names)
_parameters_of_function = functools.lru_cache(maxsize=1024)(_parameters)

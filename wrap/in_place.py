"""Governing a client whose maker keeps the object, so that no proxy can be put in its stead.

The client gets a twin of the same class, over the same attributes. The twin is wrapped like any other
client, and is what the adapter calls. The client becomes an instance of a subclass that looks up
every public name on the wrapped twin. So a call meets the gate once, and an erasure's own never do.
"""

import copy
import functools
import weakref
from collections.abc import Callable
from typing import Any

from .client import Wrapped

# By the client's id. Among the attributes that it shares with its twin, this would be a cycle.
_twins: dict[int, Wrapped] = {}


def govern_in_place(client: Any, wrap: Callable[[Any], Wrapped]) -> Wrapped:
    own_class = vars(type(client)).get("_ungoverned_class", type(client))
    twin = object.__new__(own_class)
    twin.__dict__ = client.__dict__
    wrapped = wrap(twin)
    client.__class__ = _governed_class(own_class)
    _twins[id(client)] = wrapped
    weakref.finalize(client, _twins.pop, id(client), None).atexit = False
    return wrapped


def wrapper_of(client: object) -> Wrapped | None:
    """Return the proxy that governs this client, if there is one."""
    return client if isinstance(client, Wrapped) else _twins.get(id(client))


@functools.cache
def _governed_class(own_class: Any) -> Any:
    def look_up(client: Any, name: str) -> Any:
        wrapped = _twins.get(id(client))
        if wrapped is None or (name.startswith("_") and name != "_self_stores"):
            return own_class.__getattribute__(client, name)
        return getattr(wrapped, name)

    def assign(client: Any, name: str, value: Any) -> None:
        """A patch of a method goes to the proxy, which tells its own methods from the client's."""
        wrapped = _twins.get(id(client))
        if wrapped is None or name.startswith("_") or not callable(value):
            own_class.__setattr__(client, name, value)
        else:
            setattr(wrapped, name, value)

    def remove(client: Any, name: str) -> None:
        wrapped = _twins.get(id(client))
        if wrapped is None or name.startswith("_"):
            own_class.__delattr__(client, name)
        else:
            delattr(wrapped, name)

    members = {
        **{name: getattr(own_class, name) for name in ("__module__", "__qualname__", "__doc__")},
        "__slots__": (),
        "__getattribute__": look_up,
        "__setattr__": assign,
        "__delattr__": remove,
        "__copy__": lambda client: copy.copy(_twins[id(client)]),
        "__deepcopy__": lambda client, memo: copy.deepcopy(_twins[id(client)], memo),
        "_ungoverned_class": own_class,
    }
    return type(own_class)(own_class.__name__, (own_class,), members)

"""The wrapped client: the same object to its user. Writes pass the gate, and reads take the read path.

Public methods are governed. Attributes are the client's own, but for the `parts` that its adapter
names, so what is done through one such as `memory.vector_store` is not recorded.

Nothing here may form a reference cycle: an embedded store lets go of its files when it is freed.
"""

import copy
import functools
import inspect
import weakref
from collections.abc import Callable
from types import BuiltinMethodType, MethodType
from typing import Any

import wrapt

from ..adapters.calls import Effect
from ..adapters.methods import MethodStore, parameters, takes
from ..governance import portable
from ..governance.governor import Governor
from ..governance.intercept import aforward, forward
from ..governance.restriction.read_path import ReadPath, for_adding
from ..governance.stores.store_set import StoreSet
from ..governance.subjects import subject_text

Method = Callable[..., Any]
_RETURN_NO_DATA = ("close", "aclose", "from_config")


class Wrapped(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, client: Any, governor: Governor, rewrap: Callable[[Any], Any]) -> None:
        super().__init__(client)
        self._self_governor = governor
        self._self_stores = governor.store_set
        self._self_store = governor.store_set.adapter
        self._self_reads = ReadPath(governor.store_set)
        self._self_reads.start()
        self._self_rewrap = rewrap
        self._self_forget: Method | None = None
        self._self_methods: dict[str, tuple[Any, Method]] = {}
        """By name: the client's method and ours, which is kept until the client's is replaced."""
        self._self_ours: weakref.WeakValueDictionary[int, Method] = weakref.WeakValueDictionary()
        self._self_patches: dict[str, Method] = {}
        """By name: a patch around our method. On the client, it would take each call to the gate twice."""

    @property
    def forget(self) -> Method:
        if self._self_forget:
            return self._self_forget
        if hasattr(type(self.__wrapped__), "forget"):  # It keeps its meaning: `governor()` has ours.
            own: Method = self.__getattr__("forget")
            return own
        governor = self._self_governor
        return governor.aforget if self._self_store.loop else governor.forget

    @forget.setter
    def forget(self, stand_in: Method) -> None:
        """For `mock.patch.object`."""
        self._self_forget = stand_in

    @forget.deleter
    def forget(self) -> None:
        self._self_forget = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            return getattr(self.__wrapped__, name)
        if name in self._self_patches:
            return self._self_patches[name]
        known = self._self_methods.get(name)
        if known and _is_same(known[0], getattr(self.__wrapped__, name, None)):
            return known[1]
        store = self._self_store
        if name == "forget_memory" and not hasattr(self.__wrapped__, name):
            return self._self_governor.aforget_memory if store.loop else self._self_governor.forget_memory
        common = name in ("add", "search") and store.offers(name)
        original: Any = getattr(self.__wrapped__, name, None) if common else getattr(self.__wrapped__, name)
        if name in getattr(store, "parts", ()):
            return _Part(original, self, name)
        if common and (original is None or callable(original)):
            method = self._self_with_subject_id(name, original)
        elif callable(original) and (inspect.isroutine(original) or name in getattr(store, "effects", ())):
            method = self._self_govern(name, original)
        else:
            return original
        if method is not original and original is not None and not inspect.isroutine(original):
            method = _with_attributes_of(original, method)
        if method is not original:
            self._self_ours[id(method)] = method
        self._self_methods[name] = original, method
        return method

    def __setattr__(self, name: str, value: Any) -> None:
        """Set the client's attribute. A patch that is undone gives back our method: unwrap it first."""
        if not name.startswith("_"):
            was_patched = self._self_patches.pop(name, None) is not None
            if id(value) in self._self_ours:
                if was_patched:  # The client never had that patch.
                    return
                value = getattr(value, "__wrapped__", value)
            elif inner := self._self_method_inside(name, value):
                if name in getattr(self.__wrapped__, "__dict__", ()):  # Another patch may be being undone.
                    super().__setattr__(name, getattr(inner, "__wrapped__", inner))
                self._self_patches[name] = value
                return
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name.startswith("_") or self._self_patches.pop(name, None) is None:
            super().__delattr__(name)

    def _self_method_inside(self, name: str, patch: Any) -> Any:
        """Return our method of this name, if the patch says that it wraps it, as `functools.wraps` does."""
        if not callable(patch) or getattr(patch, "__name__", None) != name:
            return None
        inner = inspect.unwrap(patch, stop=lambda each: id(each) in self._self_ours)
        return inner if id(inner) in self._self_ours else None

    def __enter__(self) -> Any:
        return self._self_or_this(self.__wrapped__.__enter__())

    async def __aenter__(self) -> Any:
        return self._self_or_this(await self.__wrapped__.__aenter__())

    async def __aexit__(self, *error: Any) -> Any:
        return await self.__wrapped__.__aexit__(*error)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._self_govern("__setitem__", self.__wrapped__.__setitem__)(key, value)

    def __delitem__(self, key: Any) -> None:
        self._self_govern("__delitem__", self.__wrapped__.__delitem__)(key)

    def __copy__(self) -> Any:
        return self._self_rewrap(copy.copy(self.__wrapped__))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._self_rewrap(copy.deepcopy(self.__wrapped__, memo))

    def __dir__(self) -> list[str]:
        return sorted({*dir(self.__wrapped__), "forget", "forget_memory"})

    def __repr__(self) -> str:
        return f"<governed {self.__wrapped__!r}>"

    def _self_or_this(self, answer: Any) -> Any:
        """Return this proxy in place of the client, so that no method hands out the ungoverned one."""
        return self if answer is self.__wrapped__ else answer

    def _self_handle(self) -> Callable[[], "Wrapped"]:
        """Return a way to this proxy that does not keep it alive. If it has gone, that makes another."""
        weak, kind = weakref.ref(self), type(self)
        parts = self.__wrapped__, self._self_governor, self._self_rewrap
        return lambda: kind(*parts) if (alive := weak()) is None else alive

    def _self_govern(self, name: str, original: Method) -> Method:
        stores, store = self._self_stores, self._self_store
        if not isinstance(store, MethodStore):
            return original
        reads, effect = self._self_reads, store.effect(name)
        if effect is Effect.READ:
            return original if name in _RETURN_NO_DATA else _reading(reads, store, name, original)
        client, this, target = self.__wrapped__, self._self_handle(), original
        is_own = inspect.ismethod(original) and original.__self__ is client
        if is_own and effect is Effect.UNCLASSIFIED:
            target = functools.partial(_call_on, this, original)
        elif effect is Effect.WRITE and store.screens_adds:
            target = functools.partial(_add_screened, stores, name, original)
        may_read = effect is Effect.UNCLASSIFIED and not store.screens

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            send = functools.partial(target, *args, **kwargs)
            answer = forward(stores, made := store.call(name, args, kwargs), send)
            return this() if answer is client else reads.sifted(made, answer) if may_read else answer

        @functools.wraps(original)
        async def acall(*args: Any, **kwargs: Any) -> Any:
            send = functools.partial(target, *args, **kwargs)
            answer = await aforward(stores, made := store.call(name, args, kwargs), send)
            return this() if answer is client else await reads.asifted(made, answer) if may_read else answer

        return acall if inspect.iscoroutinefunction(original) else call

    def _self_with_subject_id(self, name: str, original: Method | None) -> Method:
        """Return an `add` or `search` that takes `subject_id=`, beside the client's own arguments."""
        if original and takes(original, "subject_id"):
            return self._self_govern(name, original)
        common: Method = functools.partial(_add, self._self_stores)
        if name == "search":
            common = functools.partial(_search, self._self_stores, self._self_reads)
        own = self._self_govern(name, original) if original else common
        first = next(iter(parameters(original)[0]), "") if original else ""

        def call(*args: Any, **kwargs: Any) -> Any:
            if "subject_id" not in kwargs:
                return own(*args, **kwargs)
            return common(kwargs.pop(first), **kwargs) if first in kwargs else common(*args, **kwargs)

        async def acall(*args: Any, **kwargs: Any) -> Any:
            return await call(*args, **kwargs)

        method = acall if inspect.iscoroutinefunction(original) else call
        return functools.wraps(original)(method) if original else method


class WrappedCallable(Wrapped):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._self_govern("__call__", self.__wrapped__.__call__)(*args, **kwargs)


class _Part(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """One of a store's `parts`, whose methods are governed under dotted names."""

    def __init__(self, part: Any, client: Wrapped, path: str) -> None:
        super().__init__(part)
        self._self_client, self._self_path = client, path

    def __getattr__(self, name: str) -> Any:
        original, path = getattr(self.__wrapped__, name), f"{self._self_path}.{name}"
        if name.startswith("_"):
            return original
        if path in getattr(self._self_client._self_store, "parts", ()):
            return _Part(original, self._self_client, path)
        return self._self_client._self_govern(path, original) if callable(original) else original


def _is_same(known: Any, current: Any) -> bool:
    """Whether two look-ups found the same method. `==` cannot tell: a tracer's wrapper equals its target."""
    kind = type(known)
    if known is current or kind is not type(current):
        return known is current
    if kind is MethodType:
        return known.__func__ is current.__func__ and known.__self__ is current.__self__
    if issubclass(kind, wrapt.BoundFunctionWrapper):
        return known._self_parent is current._self_parent
    return kind is BuiltinMethodType and bool(known == current)


def _reading(reads: ReadPath, store: MethodStore, name: str, original: Method) -> Method:
    take = reads.aread if inspect.iscoroutinefunction(original) else reads.read

    @functools.wraps(original)
    def read(*args: Any, **kwargs: Any) -> Any:
        return take(
            lambda seen: (original if seen is store else _method_of(seen, name))(*args, **kwargs),
            lambda: store.read_call(name, args, kwargs),
        )

    @functools.wraps(original)
    async def aread(*args: Any, **kwargs: Any) -> Any:
        return await read(*args, **kwargs)

    return aread if inspect.iscoroutinefunction(original) else read


def _add_screened(stores: StoreSet, name: str, original: Method, /, *args: Any, **kwargs: Any) -> Any:
    """Make an admitted add, on a client that cannot see what is restricted."""
    seen = for_adding(stores.choose())
    return (original if seen is stores.adapter else _method_of(seen, name))(*args, **kwargs)


def _method_of(store: Any, name: str) -> Method:
    method: Method = getattr(store.client, name)
    return method


def _call_on(this: Callable[[], Wrapped], method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a subclass's own method on the proxy, so that a `self.add(...)` inside it meets the gate too."""
    if isinstance(method, wrapt.BoundFunctionWrapper):  # Its `__func__` would skip the tracer.
        return method._self_parent.__get__(this(), type(method.__self__))(*args, **kwargs)
    return method.__func__(this(), *args, **kwargs)


def _add(stores: StoreSet, /, text: Any, *, subject_id: object, **options: Any) -> Any:
    store, call = stores.adapter, portable.add_call(stores.choose(), text, subject_id, options)

    def send() -> Any:
        return _adapter_call(stores, for_adding(stores.choose()).add, text, call.subjects[0], **options)

    return (aforward if store.loop else forward)(stores, call, send)


def _search(stores: StoreSet, reads: ReadPath, /, query: Any, *, subject_id: object, **options: Any) -> Any:
    store = stores.adapter
    subject = store.normalize_subject(subject_text(subject_id, [store]))
    return _adapter_call(
        stores,
        reads.aread if store.loop and store.screens_adds else reads.read,
        lambda seen: seen.search(query, subject, **options),
        lambda: portable.search_call(subject),
    )


def _adapter_call(stores: StoreSet, method: Method, /, *args: Any, **options: Any) -> Any:
    """Call the adapter. A hosted store's adapter always blocks, so under an async SDK it gets a thread."""
    store, call = stores.adapter, functools.partial(method, *args, **options)
    return _on_a_thread(stores, call) if store.loop and not isinstance(store, MethodStore) else call()


async def _on_a_thread(stores: StoreSet, call: Callable[[], Any]) -> Any:
    stores.adopt_loop()
    return await stores.threads.calls.run(call)


def _with_attributes_of(original: Method, method: Method) -> Method:
    """Return the method with the attributes of a callable object, such as a mock."""
    return wrapt.FunctionWrapper(original, lambda _, __, args, kwargs: method(*args, **kwargs))

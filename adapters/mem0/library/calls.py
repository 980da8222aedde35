"""What each call to a Mem0 client means, with its ids read as that version of Mem0 reads them."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any, Self

from ...calls import Call, Effect, FieldValue, ObjectId, as_minted
from ...loop import HomeLoop
from ...methods import UNNAMED, Arguments, MethodStore, content, id_text, is_id, takes
from ...rights.screening import Screen
from ..backends import vectors
from ..scopes import SCOPE_FIELDS, scopes_of
from . import screening
from .overrides import mem0s_class
from .version import Version

EFFECTS = {
    **dict.fromkeys(("get", "get_all", "search", "history", "close", "from_config", "chat"), Effect.READ),
    "add": Effect.WRITE,
    "update": Effect.UPDATE,
    "delete": Effect.DELETE,
    "delete_all": Effect.DELETE_SUBJECT,
    "reset": Effect.RESET,
}


class Mem0Calls(MethodStore):
    """The part of the adapter that needs only the client's public methods."""

    kind = default_name = "mem0"
    effects = EFFECTS
    delete_leaves_copies = ownerless_adds_read_anyone = True

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self._version, self._own_class = Version.of(client), mem0s_class(client)
        self.version, self.prints_ids = self._version.name, not self._version.is_before_2
        self.loop = HomeLoop() if inspect.iscoroutinefunction(client.add) else None

    def normalize_subject(self, subject: str) -> str:
        return self._version.as_stored(subject)

    def describe(self, method: str, given: Arguments, defaults: Arguments) -> Call:
        foreign = self.foreign_arguments(method, given, "mem0")
        if not self._version.is_tested:
            given, foreign = _as_tested(method, given, foreign)
        return _describe(method, given, defaults, foreign, self._version)

    def read_call(self, method: str, args: tuple[Any, ...], kwargs: Arguments) -> Call:
        return screening.read_call(method, args, kwargs, self.normalize_subject)

    @property
    def screens(self) -> bool:  # type: ignore[override]
        return screening.can_screen(self.client)

    @property
    def screens_adds(self) -> bool:  # type: ignore[override]
        return screening.can_screen_adds(self.client)

    def screened(self, screen: Screen) -> Self:
        store = copy.copy(self)
        store.client = screening.twin_of(self.client, screen)
        return store

    def add(self, text: Any, subject: str, **options: Any) -> Any:
        return self.client.add(text, **self._naming("add", subject, options))

    def scopes_of_add(self, options: Mapping[str, Any]) -> tuple[FieldValue, ...]:
        return scopes_of(options)

    def add_verbatim(self, text: str, subject: str) -> Any:
        return self.add(text, subject, infer=False)

    def search(self, query: Any, subject: str, **options: Any) -> Any:
        return self.client.search(query, **self._naming("search", subject, options))

    def _naming(self, method: str, subject: str, options: Arguments) -> Arguments:
        """Return the options with the subject among them, wherever this version's method takes a user."""
        own = getattr(self._own_class, method)
        if takes(own, "user_id") or not takes(own, "filters"):
            filters = (
                {"filters": {**options["filters"], "user_id": subject}} if options.get("filters") else {}
            )
            return {**options, **filters, "user_id": subject}
        return {**options, "filters": {**(options.get("filters") or {}), "user_id": subject}}


def _as_tested(method: str, given: Arguments, foreign: set[str] | None) -> tuple[Arguments, set[str] | None]:
    """Read an untested version's call. It may have moved its ids into `filters`, or somewhere unknown."""
    if isinstance(filters := given.get("filters"), Mapping):
        ids = {
            key: filters[key] for key in SCOPE_FIELDS if is_id(filters.get(key)) and given.get(key) is None
        }
        given = {**given, **ids}
        if ids.keys() == filters.keys():
            del given["filters"]
    if method == "delete_all" and (unknown := given.keys() - SCOPE_FIELDS):
        return given, unknown
    if method in ("add", "delete_all") and all(given.get(key) is None for key in SCOPE_FIELDS):
        return given, foreign or set()
    return given, foreign


def _describe(
    method: str, given: Arguments, defaults: Arguments, foreign: set[str] | None, version: Version
) -> Call:
    """Return what a call means. `foreign` names an override's own arguments, and is None without one."""
    effect, arguments = EFFECTS.get(method, Effect.UNCLASSIFIED), {**defaults, **given}
    # Before version 2, Mem0 takes any false id for none, and compares a number as a number.
    named = {
        key: arguments[key] if version.is_before_2 else _as_stored(arguments[key])
        for key in SCOPE_FIELDS
        if (arguments.get(key) if version.is_before_2 else arguments.get(key) is not None)
    }
    subjects = (id_text(named["user_id"]),) if named.get("user_id") else ()
    by_id = effect is not Effect.WRITE and "memory_id" in given
    objects = (ObjectId("memory", id_text(given["memory_id"])),) if by_id else ()
    body, wildcard = content(given) if effect.adds else b"", "*" in subjects
    scopes = scopes_of({**arguments, **named}) if effect in (Effect.WRITE, Effect.UPDATE) else None
    # An id such as {"in": [...]} is passed on as a filter, unless Mem0 makes it a string.
    readable = _can_read(effect, given, arguments, foreign) and all(map(is_id, named.values()))
    if effect is Effect.DELETE_SUBJECT and version.delete_all_resets:
        return Call(method, Effect.RESET, subjects, anybody=True, selection=named, wildcard=wildcard)
    if readable and effect is Effect.DELETE_SUBJECT and (len(named) > 1 or not subjects):
        # A delete with no user also reaches rows added while it runs, and copies them to the history.
        return Call(method, Effect.DELETE, subjects, anybody=not subjects, selection=named, wildcard=wildcard)
    if not readable and effect is Effect.DELETE_SUBJECT:
        effect = Effect.DELETE
    anybody = not readable or (effect in (Effect.RESET, Effect.UNCLASSIFIED) and not subjects and not objects)
    return Call(
        method,
        effect,
        subjects,
        objects,
        body,
        anybody,
        wildcard=wildcard,
        arguments=arguments,
        scopes=scopes,
    )


def _can_read(effect: Effect, given: Arguments, arguments: Arguments, foreign: set[str] | None) -> bool:
    """Whether the arguments say whose data a call touches. An override may find that elsewhere."""
    if UNNAMED in given or (foreign and effect.destroys):
        return False
    if effect in (Effect.UPDATE, Effect.DELETE):
        key = given.get("memory_id")
        return key is not None and (foreign is None or bool(vectors.UUID.fullmatch(as_minted(id_text(key)))))
    user = arguments.get("user_id")
    return foreign is None or (user is not None and is_id(user))


def _as_stored(entity_id: object) -> str:
    """Return a user's, agent's or run's id as Mem0 stores it. It calls `str` only on what is no string."""
    return id_text(entity_id.strip()) if isinstance(entity_id, str) else str(entity_id).strip()

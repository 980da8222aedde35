"""What each call to a Mem0 client means, with its ids read as Mem0 reads them."""

from ...calls import Call, Effect, ObjectId, as_minted
from ...methods import UNNAMED, Arguments, content, id_text, is_id
from ..backends import vectors

_SCOPE = ("user_id", "agent_id", "run_id")

EFFECTS = {
    **dict.fromkeys(("get", "get_all", "search", "history", "close", "from_config", "chat"), Effect.READ),
    "add": Effect.WRITE,
    "update": Effect.UPDATE,
    "delete": Effect.DELETE,
    "delete_all": Effect.DELETE_SUBJECT,
    "reset": Effect.RESET,
}


def describe(method: str, given: Arguments, defaults: Arguments, foreign: set[str] | None) -> Call:
    """Return what a call means. `foreign` names an override's own arguments, and is None without one."""
    effect, arguments = EFFECTS.get(method, Effect.UNCLASSIFIED), {**defaults, **given}
    scope = {key: _as_stored(arguments[key]) for key in _SCOPE if arguments.get(key) is not None}
    subjects = (scope["user_id"],) if scope.get("user_id") else ()
    by_id = effect is not Effect.WRITE and "memory_id" in given
    objects = (ObjectId("memory", id_text(given["memory_id"])),) if by_id else ()
    body = content(given) if effect.adds else b""
    if not _can_read(effect, given, arguments, foreign):
        effect = Effect.DELETE if effect is Effect.DELETE_SUBJECT else effect
        return Call(method, effect, subjects, objects, body, anybody=True, wildcard="*" in subjects)
    if effect is Effect.DELETE_SUBJECT and (len(scope) > 1 or not subjects):
        # A delete with no user also reaches rows added while it runs, and copies them to the history.
        return Call(
            method,
            Effect.DELETE,
            subjects,
            anybody=not subjects,
            selection=scope,
            wildcard="*" in subjects,
        )
    anybody = effect in (Effect.RESET, Effect.UNCLASSIFIED) and not subjects and not objects
    return Call(method, effect, subjects, objects, body, anybody, wildcard="*" in subjects)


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

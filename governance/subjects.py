"""Subject ids, and the references that stand for them in the log.

Throughout governance, `subject` is the id that the application uses, and `ref` is its keyed pseudonym,
a `SubjectRef`. Only the pseudonym may enter the log.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NewType, Self
from uuid import UUID

from ..adapters.methods import id_text
from ..adapters.store import Store
from ..ledger import Ledger
from .errors import InvalidInputError, InvalidSubjectError

SubjectId = str | int | UUID
SubjectRef = NewType("SubjectRef", str)

MAX_BYTES = 1024
MAX_ALIASES = 100

NOBODY = SubjectRef("nobody")
"""Stands for data that has no subject, such as an agent's own memories."""
ANYBODY = SubjectRef("anybody")
"""Stands for a subject that Quietus could not identify. Every erasure waits for such writes."""

FIELD_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_USER_SCOPES = (None, "user", "user_id")
_SCOPE_REF = "scope."
"""No user's reference has a dot."""


class ScopeId(str):
    """A session, an agent, an app or an organisation, which goes wherever a person's id does.

    Its text is `field=value`. So code that takes it for a plain id never reaches the user of that value.
    """

    field: str
    value: str

    def __new__(cls, field: str, value: str) -> Self:
        scope = super().__new__(cls, f"{field}={value}")
        scope.field, scope.value = field, value
        return scope

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.field, self.value


def in_scope(subject_id: SubjectId, scope: str | None) -> SubjectId:
    """Return a user's id as it is, and the value of any other field as a `ScopeId`."""
    if scope in _USER_SCOPES:
        return subject_id
    if not (isinstance(scope, str) and FIELD_NAME.fullmatch(scope)):
        raise InvalidInputError(
            "scope is the name of a field, such as run_id, agent_id, app_id or org_id: "
            "up to 64 letters, digits, underscores and hyphens"
        )
    if isinstance(subject_id, ScopeId) and subject_id.field == scope:
        return subject_id
    return ScopeId(scope, subject_text(subject_id).strip())


def is_scope(ref: str) -> bool:
    return ref.startswith(_SCOPE_REF)


def subject_text(subject_id: object, stores: Iterable[Store] = ()) -> str:
    """Return the id as the stores spell it, or raise if it cannot name one person."""
    if isinstance(subject_id, ScopeId):
        return subject_id
    if isinstance(subject_id, bool) or not isinstance(subject_id, str | int | UUID):
        raise InvalidSubjectError(f"a subject id is a str, an int or a UUID, not {type(subject_id).__name__}")
    try:
        text = str.__str__(subject_id) if isinstance(subject_id, str) else str(subject_id)
        spellings = {text if store.prints_ids else id_text(subject_id) for store in stores} or {text}
        size = len((text := min(spellings)).encode())
    except ValueError:
        raise InvalidSubjectError("the subject id cannot be written as UTF-8 text") from None
    if len(spellings) > 1:
        raise InvalidSubjectError(
            "one store keeps this id by its name, and another by its number: pass str(id) or int(id), "
            "with the other as an alias if both are this person's"
        )
    if size > MAX_BYTES:
        raise InvalidSubjectError(f"a subject id is at most {MAX_BYTES:,} bytes")
    if not text.strip():
        raise InvalidSubjectError("the subject id is empty")
    if not text.strip().replace(".*", "").strip("*%"):
        raise wildcard_refused()
    return text


def wildcard_refused() -> InvalidSubjectError:
    return InvalidSubjectError("a wildcard is no subject: a store may read it as everyone. Name one person")


def alias_texts(aliases: Iterable[SubjectId], stores: Sequence[Store] = ()) -> list[str]:
    if isinstance(aliases, str | bytes) or not isinstance(aliases, Iterable):
        raise InvalidSubjectError("aliases is a list of ids, even if there is only one")
    texts: list[str] = []
    for alias in aliases:
        if len(texts) == MAX_ALIASES:
            raise InvalidSubjectError(f"a subject has at most {MAX_ALIASES} aliases")
        texts.append(subject_text(alias, stores))
    return texts


def subject_ref(ledger: Ledger, subject: str) -> SubjectRef:
    if isinstance(subject, ScopeId):
        return SubjectRef(_SCOPE_REF + ledger.lookup.reference("scope", subject))
    return SubjectRef(ledger.lookup.reference("subject", subject))

"""An id as text, as a number and as a UUID: `42` and `"42"` are one id, but a store may keep them apart."""

import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID, uuid4

_DATABASE_ERRORS = {"ProgrammingError", "DataError", "StatementError"}


def may_be_wrong_type(error: Exception) -> bool:
    """Whether an error may be Python's or a database driver's complaint about an argument's type."""
    names = {each.__name__ for each in type(error).__mro__}
    by_database = names & _DATABASE_ERRORS and not names & {"OperationalError", "InternalError"}
    return isinstance(error, TypeError | AttributeError | ValueError) or bool(by_database)


def id_forms(text: str) -> list[object]:
    forms: list[object] = [text]
    for parse in (int, UUID):
        with suppress(ValueError):
            if str(form := parse(text)) == text:
                forms.append(form)
    return forms


def for_each_form(
    call: Callable[[object], Any],
    forms: list[object],
    can_ignore: Callable[[object, Exception], bool] = lambda *_: True,
) -> list[Any]:
    """Call a function with each form, and return the answers. A store may accept only one type."""
    answers: list[Any] = []
    for form in forms:
        try:
            answers.append(call(form))
        except Exception as error:
            is_last_hope = form is forms[-1] and not answers
            if is_last_hope or not may_be_wrong_type(error) or not can_ignore(form, error):
                raise
    return answers


def refuses_type(read: Callable[[object], object], form: object, error: Exception) -> bool:
    """Return whether the client rejects this type of id altogether.

    The test is whether a random id of the same type fails in the same way. If it does not, the read
    failed on the subject's own rows.
    """
    if isinstance(error, json.JSONDecodeError):
        return False
    number = 2**30 + secrets.randbits(30)
    try:
        read(uuid4() if isinstance(form, UUID) else number if isinstance(form, int) else str(number))
    except Exception as again:
        return type(again) is type(error)
    return False

"""Quietus's messages, without what only an engineer can use: commands, flags and the classes of errors."""

import re

from ...ledger import LedgerUnavailableError, QuietusError

_CLAUSE = re.compile(r"(?<=[.:;]) ")
_FOR_ENGINEERS = re.compile(r"`|(?<![\w-])--[a-z]|\w\(\)")
_ERROR_CLASS = re.compile(r" ?\(?\b[A-Z]\w*(Error|Exception|Timeout)\b( \d{3})?\)?")


def plain(message: str) -> str:
    """Return a message as a sentence for the officer."""
    clauses = (each for each in _CLAUSE.split(message) if not _FOR_ENGINEERS.search(each))
    text = _ERROR_CLASS.sub("", " ".join(clauses)).strip().rstrip(".:;")
    return f"{text[:1].upper()}{text[1:]}." if text else "That did not work. Ask whoever runs Quietus."


def plain_error(error: QuietusError) -> str:
    return plain(str(error)) + " Ask whoever runs Quietus." * isinstance(error, LedgerUnavailableError)

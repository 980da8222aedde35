"""Maps from emails to subject ids. A file is taken whole or not at all."""

from collections.abc import Callable

from ...errors import InvalidInputError, InvalidSubjectError
from ...subjects import subject_text
from .cells import address, identifier
from .columns import MAP, full_row, labels
from .tables import ListError, read_table
from .vocabulary import KIND_OF_PERSON

_EMAILS_OF_ONE_PERSON = 2


def read_map(data: bytes, filename: str, *, encoding: str | None = None) -> dict[str, list[str]]:
    """Return each casefolded email with its subject ids. A user who has no email is left out."""
    table = read_table(data, filename, encoding, MAP)
    if table is None:
        raise InvalidInputError("no header row was found near the top. It needs email, and subject_id or id")
    if bad := [(table.line, fault) for fault in MAP.faults(table.header)]:
        raise ListError(bad)
    found, ids = MAP.find(table.header), dict[str, dict[str, None]]()
    [email_at], [id_at] = found["email"], found["subject_id"]
    for line, written in table.rows:
        try:
            cells = full_row(table, written)
            if email := address(cells[email_at]).casefold():
                ids.setdefault(email, {})[subject_text(identifier("subject id", cells[id_at]))] = None
        except (InvalidInputError, InvalidSubjectError) as error:
            bad.append((line, str(error)))
    distinct = {each.casefold() for same in ids.values() for each in same}
    one_for_all = len(distinct) == 1 and len(ids) > _EMAILS_OF_ONE_PERSON
    if one_for_all or (distinct and all(map(KIND_OF_PERSON.fullmatch, distinct))):
        label = labels(table.header)[id_at]
        bad.append(
            (table.line, f'the column "{label}" does not tell one person from another: give their ids')
        )
    if bad:
        raise ListError(bad)
    if not ids:
        raise InvalidInputError("the map has no emails, so it would match nobody")
    return {email: list(each) for email, each in ids.items()}


def map_resolver(data: bytes, filename: str, *, encoding: str | None = None) -> Callable[[str], list[str]]:
    """Return a resolver that answers from a map."""
    ids = read_map(data, filename, encoding=encoding)
    return lambda email: ids.get(email.casefold(), [])

"""What the user says about a list: which column gives what, and what its values mean."""

import re
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from ...errors import InvalidInputError
from .dates import DateOrder

T = TypeVar("T")

Field = Literal[
    "reference", "subject_id", "email", "name", "received", "regulation", "kind", "scope", "status", "ignore"
]
Kind = Literal["erasure", "access", "restriction", "correction", "memories", "mentions", "scope", "reads"]
Meaning = Literal[Kind, "GDPR", "CCPA", "take", "skip"]

FIELDS: tuple[Field, ...] = get_args(Field)
REPEATABLE = ("status", "ignore")
"""The fields that several columns may have."""
MEANINGS: Mapping[str, tuple[Meaning, ...]] = {
    "kind": (*get_args(Kind), "skip"),
    "regulation": ("GDPR", "CCPA", "skip"),
    "status": ("take", "skip"),
}


def key(text: str) -> str:
    """Return what a heading or a value is compared by: case, spaces and punctuation do not count."""
    return re.sub(r"[\W_]", "", text.casefold()) or text.strip()


def keyed(named: Mapping[str, T]) -> dict[str, T]:
    return {key(name): value for name, value in named.items()}


class ListMapping(BaseModel):
    """How to read a list. Whatever it does not name is read as it is without a mapping."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1] = 1
    columns: dict[str, Field] = {}
    """Each heading's field."""
    values: dict[str, dict[str, Meaning]] = {}
    """For each heading, what its values mean."""
    dismissed: dict[str, list[str]] = {}
    """For a heading in `columns`, the only warnings that do not stop the import. By default none does."""
    date_order: DateOrder | None = None
    encoding: str | None = None
    sheet: str | None = None
    regulation: Literal["GDPR", "CCPA"] = "GDPR"
    """For the rows that name none."""

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        try:
            return cls.model_validate_json(Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf"))
        except OSError as error:
            raise InvalidInputError(f"{path} cannot be read: {error.strerror}") from None
        except ValidationError as error:
            raise _invalid(error) from None

    def save(self, path: str | PathLike[str]) -> None:
        Path(path).write_text(f"{self.model_dump_json(indent=2, exclude_none=True)}\n", encoding="utf-8")

    def changed(self, **settings: Any) -> Self:
        try:
            return self.model_validate({**self.model_dump(), **settings})
        except ValidationError as error:
            raise _invalid(error) from None

    def with_options(self, **options: str | None) -> Self:
        """Return the mapping with those of the options that were given."""
        if regulation := options.get("regulation"):
            options["regulation"] = regulation.upper()
        return self.changed(**{name: value for name, value in options.items() if value is not None})

    def with_columns(self, columns: Mapping[str, str], *, dismiss: bool = True) -> Self:
        """Return the mapping with these columns. Each takes its field from the column that had it."""
        named, taken = keyed(columns), set(columns.values()) - set(REPEATABLE)
        kept = {
            name: field
            for name, field in self.columns.items()
            if key(name) not in named and field not in taken
        }
        dismissed = {name: words for name, words in self.dismissed.items() if name in kept}
        if not dismiss:
            dismissed.update({name: [] for name in columns})
        displaced = keyed(self.columns).keys() - keyed(kept).keys() - named.keys()
        values = {name: each for name, each in self.values.items() if key(name) not in displaced}
        return self.changed(columns={**kept, **columns}, dismissed=dismissed, values=values)

    def with_values(self, values: Iterable[tuple[str, str, str]]) -> Self:
        """Return the mapping with these meanings, each given as a heading, a value and its meaning."""
        merged: dict[str, dict[str, str]] = {name: dict(each) for name, each in self.values.items()}
        for heading, value, meaning in values:
            column = merged.setdefault(_spelling(heading, merged), {})
            column[_spelling(value, column)] = meaning
        return self.changed(values=merged)

    def with_typed(self, columns: Iterable[str], values: Iterable[str]) -> Self:
        """Return the mapping with columns typed as `HEADING=FIELD`, and values as `HEADING:VALUE=MEANING`."""
        fields = [_parts(r"(.+)=(.+)", each, "a column as HEADING=FIELD") for each in columns]
        meanings = [_parts(r"(.+?):(.*)=(.+)", each, "a value as HEADING:VALUE=MEANING") for each in values]
        mapping = self.with_columns({heading: field.lower() for heading, field in fields})
        return mapping.with_values((heading, value, meaning) for heading, value, meaning in meanings)


def _spelling(text: str, known: Iterable[str]) -> str:
    return next((each for each in known if key(each) == key(text)), text)


def _parts(form: str, typed: str, wanted: str) -> list[str]:
    if not (match := re.fullmatch(form, typed)):
        raise InvalidInputError(f"write {wanted}")
    return [part.strip() for part in match.groups()]


def _invalid(error: ValidationError) -> InvalidInputError:
    faults = (f"{'.'.join(map(str, each['loc'])) or 'the file'}: {each['msg']}" for each in error.errors())
    return InvalidInputError(f"the mapping cannot be used: {'; '.join(faults)}")

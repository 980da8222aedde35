"""The setting `subject_fields`. The ledger keeps it for each place, so that every process obeys it.

A process that was started without the option takes it from there. Otherwise it would say `verified` of a
person whose rows it had not looked for.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...adapters.rights.fields import SCOPE
from ...adapters.store import Store
from ...ledger import Ledger
from ...ledger.transaction import Transaction, View
from ..errors import InvalidInputError, UnsupportedStoreError
from ..log.entries import InstanceEntry, SubjectFieldsEntry, SurveyEntry, place_of, read_fact, read_facts
from .older_writers import refuse_beside_older_writer

MAX_FIELDS = 16
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_NO_IDS = {
    *("id", "data", "memory", "hash", "text_lemmatized", "metadata", "role", "attributed_to"),
    *("created_at", "updated_at", "expiration_date", "messages", "content", "infer"),
}


def fields_fact(place: str) -> str:
    return f"subject_fields/{place}"


def setting_of(view: View, place: str) -> SubjectFieldsEntry | None:
    return read_fact(view, fields_fact(place), SubjectFieldsEntry)


def fields_of(view: View, place: str) -> frozenset[str]:
    return frozenset(setting.fields if (setting := setting_of(view, place)) else ())


def subject_field_names(names: object) -> frozenset[str]:
    """Return the option's names, or raise if one cannot hold a person's id."""
    if isinstance(names, str | bytes | dict) or not isinstance(names, Iterable):
        raise InvalidInputError("subject_fields is a list of names, even if there is only one")
    listed: list[Any] = list(names)
    if len(listed) > MAX_FIELDS:
        raise InvalidInputError(f"subject_fields has at most {MAX_FIELDS} names")
    for name in listed:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise InvalidInputError(
                "each of subject_fields is `actor_id` or a top-level key of the metadata, "
                "in at most 64 letters, digits, `_` and `-`"
            )
        if name in SCOPE:
            raise InvalidInputError(
                f"`{name}` is a scope: leave it out of subject_fields, and forget by scope"
            )
        if name in _NO_IDS:
            raise InvalidInputError(f"`{name}` is one of Mem0's own fields, and holds no person's id")
    return frozenset(listed)


def ask_for_fields(store: Store, names: object) -> None:
    """Note the fields that a store is to have. They are recorded when it is next opened on a ledger."""
    if not (wanted := subject_field_names(names)):
        return
    if not (fields := store.fields()):
        raise UnsupportedStoreError(
            f"subject_fields works on the Mem0 library and the Mem0 Platform. A store of the kind "
            f"{store.kind} cannot find rows by another field: leave the option out"
        )
    if why := fields.why_not(wanted):
        raise UnsupportedStoreError(why)
    store.asked_fields |= wanted
    store.subject_fields |= wanted


def open_fields(ledger: Ledger, store: Store, instance: str) -> None:
    """Add the fields that were asked for to the ledger's, and give the store all of those."""
    place = place_of(instance)
    with ledger.read() as view:
        recorded = fields_of(view, place)
    if not store.asked_fields <= recorded:
        refuse_beside_older_writer(ledger, "subject_fields")
        has_rows = not store.keeps_own_copies or store.has_own_copies()
        recorded = ledger.commit(lambda each: _record(each, store.asked_fields, instance, has_rows=has_rows))
    store.subject_fields = recorded


def ask_each_for_fields(stores: Mapping[str, Store], option: object) -> None:
    """Take a `Governor`'s option: one list for all of its stores, or a list for each by its name."""
    by_name = option if isinstance(option, Mapping) else dict.fromkeys(stores, subject_field_names(option))
    if not by_name.keys() <= stores.keys():
        raise InvalidInputError(f"subject_fields must name configured stores: {', '.join(stores)}")
    for name, names in by_name.items():
        ask_for_fields(stores[name], names)


def _record(
    transaction: Transaction, asked: frozenset[str], instance: str, *, has_rows: bool
) -> frozenset[str]:
    place = place_of(instance)
    if asked <= (recorded := fields_of(transaction, place)):
        return recorded
    survey = read_fact(transaction, f"survey/{place}", SurveyEntry)
    has_rows |= bool(survey and survey.older_rows)
    there = {e.instance for e in read_facts(transaction, "instance", InstanceEntry) if e.place == place}
    transaction.append(
        "subject_fields",
        instance=instance,
        fields=sorted(recorded | asked),
        older=sorted(there if has_rows else there - {instance}),
        sets=[fields_fact(place)],
    )
    return recorded | asked

"""The request that asks a store's vendor to delete what its API cannot. It is made from the ledger.

It asks for no more than was to be erased: nothing of a person who is readmitted or under a legal hold, and
all of a user's data only if the whole person was erased.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from typing import Any

from ...adapters.calls import ObjectId
from ...adapters.http.store import RoutedStore
from ...ledger import Ledger
from ...ledger.transaction import View
from ..errors import InvalidInputError, NotFoundError
from ..log.entries import ReceiptEntry, place_of
from ..log.reports import Verdict
from ..receipts.filing import fetch_receipt
from ..receipts.vendor import VENDORS, VendorOnly, awaits_vendor, vendor_only
from ..state.holds import all_holds, holds_on
from ..state.vendor_ids import vendor_ids
from ..stores.store_set import StoreSet
from ..subjects import ANYBODY
from .outstanding import open_receipts

_NOT_PLAIN = re.compile(r"[^A-Za-z0-9_.@+/-]|(?<![A-Za-z0-9])[_.@+/-]|[_.@+/-](?![A-Za-z0-9])")
"""All but ASCII letters and digits, and a few marks that stand between two of those."""

_LETTER = """\
To {vendor}: a request to delete personal data

We have erased the data below as far as your API allows. Your API still shows the
records that are listed, and has no call that deletes them. Please delete them,
with any copies that your API does not show, and tell us when that is done.

Delete only what each item names, and only in its project. Each id is a JSON
string, in which a backslash, a u and four hex digits stand for one character.
"""


@dataclass(frozen=True)
class VendorRequest:
    store: str
    vendor: str
    text: str
    """Plain ASCII. It names people by their ids, and has none of their memories."""
    receipts: tuple[str, ...]
    """The ids of the receipts that it is about."""
    held: tuple[str, ...]
    """The receipts that are left out, because a legal hold keeps their data."""
    not_ready: tuple[str, ...]
    """The receipts that are left out, because they do not say what is left for the vendor. Recheck them."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def vendor_request(stores: StoreSet, subjects: Sequence[str], store: str | None) -> VendorRequest:
    """Write the request for these subjects' open receipts, or with no subjects for everybody's."""
    ledger, refs = stores.ledger, {ref for each in subjects for ref in stores.person([each]).refs}
    entries = [e for e in reversed(open_receipts(ledger)) if not refs or not refs.isdisjoint(e.subjects)]
    name, vendor = _chosen_store(entries, store)
    items, asked, held, not_ready = list[list[str]](), list[str](), list[str](), list[str]()
    project_at = cache(partial(_ask_project, stores))
    for entry in entries:
        if all(each.verdict is Verdict.VERIFIED for each in entry.stores if each.name == name):
            continue
        with ledger.read() as view:
            is_held = _is_held(view, entry)
        parts = (each for each in vendor_only(entry.stores) if each.store == name)
        if is_held:
            held.append(entry.id)
        elif found := [item for each in parts if (item := _item(ledger, entry, each, project_at))]:
            items += found
            asked.append(entry.id)
        else:
            not_ready.append(entry.id)
    if not items:
        raise NotFoundError(
            f"there is nothing to ask of {vendor} now. Under a legal hold: {len(held)}. "
            f"To be erased or looked at again first: {len(not_ready)}"
        )
    numbered = (
        "\n".join([f"Item {number} of {len(items)}", *lines, ""]) for number, lines in enumerate(items, 1)
    )
    text = "\n".join([_LETTER.format(vendor=vendor), *numbered])
    return VendorRequest(name, vendor, text, tuple(asked), tuple(held), tuple(not_ready))


def _chosen_store(entries: Sequence[ReceiptEntry], wanted: str | None) -> tuple[str, str]:
    """Return the store's name and its vendor's. Each store has a request of its own."""
    waiting = {
        store.name: VENDORS[store.kind]
        for entry in entries
        for store in entry.stores
        if store.kind in VENDORS and store.verdict is not Verdict.VERIFIED and wanted in (None, store.name)
    }
    if not waiting:
        raise NotFoundError("there is nothing to ask of a vendor: no open receipt matches")
    if len(waiting) > 1:
        raise InvalidInputError(f"several stores wait for a vendor: choose from {', '.join(sorted(waiting))}")
    return waiting.popitem()


def _is_held(view: View, entry: ReceiptEntry) -> bool:
    return bool(all_holds(view) if ANYBODY in entry.subjects else holds_on(view, entry.subjects))


def _ask_project(stores: StoreSet, place: str) -> str | None:
    """Ask the store at a place for its project. The ledger has that only from an SDK that knew it."""
    for governed in stores:
        if governed.place == place and isinstance(store := governed.store, RoutedStore):
            with governed.reporting_failures():
                return store.known_project or store.project()
    return None


def _item(
    ledger: Ledger, entry: ReceiptEntry, part: VendorOnly, project_at: Callable[[str], str | None]
) -> list[str]:
    """Return the lines about one receipt, or none if the ledger cannot say what to delete."""
    store = [each for each in entry.stores if each.instance == part.instance]
    if not (entry.is_of_erasure or awaits_vendor(store, None)):
        return []  # The user keeps their other data, and what was seen may be some of that.
    with ledger.read() as view:
        users = [each.id for each in fetch_receipt(ledger, view, entry).ids if each.id]
        ids = vendor_ids(view, entry, part.instance)
    named = {copy.name: ids.objects.get(copy.name, []) for copy in part.remaining}
    is_whole_user = entry.is_of_erasure and not entry.scope
    if not (any(named.values()) or (users and is_whole_user)):
        return []
    project = ids.project or project_at(place_of(part.instance))
    where = _quoted(project) if project else "not recorded. Ask us before you delete"
    lines = [f"Our reference: {entry.id}", f"Organization and project: {where}"]
    lines += [f"User id: {_quoted(each)}" for each in users if not entry.scope]
    if entry.scope:
        lines += [f"Scope: {_quoted(each)}" for each in users]
        lines.append("Keep its users' other data. Delete only the records with the ids below:")
    elif is_whole_user:
        lines.append("Delete everything that you hold about this user. We found:")
    else:
        lines.append("Keep the other data of this user. Delete only the records with the ids below:")
    for copy in part.remaining:
        if is_whole_user or named[copy.name]:
            lines += [f"Records in {copy.name}: {copy.remaining}", *_id_lines(named[copy.name])]
    return lines


def _id_lines(objects: Sequence[ObjectId]) -> Iterator[str]:
    return (f"  {each.kind} id: {_quoted(each.id)}" for each in objects)


def _quoted(text: str) -> str:
    """Return a JSON string that is no formula, tag, link or emphasis, wherever it is pasted or split."""

    def escaped(match: re.Match[str]) -> str:
        digits = match[0].encode("utf-16-be", "surrogatepass").hex()
        return "".join(f"\\u{digits[start : start + 4]}" for start in range(0, len(digits), 4))

    return f'"{_NOT_PLAIN.sub(escaped, text)}"'

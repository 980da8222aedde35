"""Mentions of a request's person. The request's name and email are terms too, and no other term is kept."""

from collections.abc import Iterable, Mapping, Sequence

from ...errors import InvalidInputError
from ...mentions.model import Mentions, Review
from ...mentions.review import carry_out, sign_review
from ...mentions.scan import find, scan_for
from ...mentions.terms import Terms, require_terms
from ...stores.person import Person
from ...stores.store_set import StoreSet
from ..model import Request, stand_in
from .memories import REQUESTED_BY
from .receipts import signed


def person_of(stores: StoreSet, request: Request) -> Person:
    """Return the request's person. One who never had an id, or whose id is gone, has a stand-in."""
    return stores.person(request.subject_ids or [stand_in(request.key)])


def own_terms(request: Request) -> list[str]:
    """Return the request's name and email, which every scan for it looks for."""
    return [each for each in (request.name, request.email) if each and any(map(str.isalnum, each))]


def scan(
    stores: StoreSet, requests: Sequence[Request], terms: Iterable[str], timeout: float
) -> dict[str, Mentions]:
    given = _given(terms)
    sought = [(person_of(stores, each), _terms(each, given)) for each in requests]
    found = scan_for(stores, sought, timeout=timeout)
    return {request.reference: hits for request, hits in zip(requests, found, strict=True)}


def review_for(
    stores: StoreSet, request: Request, terms: Iterable[str], decisions: Mapping[str, Review], timeout: float
) -> None:
    person, sought = person_of(stores, request), _terms(request, _given(terms))
    reviewed = carry_out(stores, lambda: find([*stores], [(person, sought)], timeout)[0], decisions, sought)
    sign_review(stores, person, reviewed, REQUESTED_BY, extra=signed(request))


def _given(terms: Iterable[str]) -> list[str]:
    if isinstance(terms, Iterable) and not isinstance(terms, str | bytes | Mapping):
        terms = list(terms)
    return [] if terms == [] else require_terms(terms)


def _terms(request: Request, given: Sequence[str]) -> Terms:
    own = own_terms(request)
    if not (own or given):
        raise InvalidInputError(f"the request {request.reference} has no name or email: give a term")
    return Terms(require_terms([*own, *given]))

"""Checking a receipt with a public key alone: the document is derived again from its proof, and compared."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from ...ledger import LedgerUnavailableError, NotGenuineError
from ...ledger.tlog.chain import latest_keys
from ...ledger.tlog.entry import Entry
from ...ledger.tlog.note import VerifierKey, from_base64
from ...ledger.tlog.proof import Proof
from ..errors import InvalidInputError
from ..subjects import ScopeId, SubjectId, in_scope, subject_text
from .ids import id_key_in, salted_hash
from .receipt import RECEIPT_VERSION, Openings, Receipt
from .signed_page import SignedPage, is_page

MAX_RECEIPT_BYTES = 4_000_000


def verify_receipt(
    document: str | bytes,
    keys: str | Iterable[str],
    *,
    subject_id: SubjectId | None = None,
    scope: str | None = None,
) -> Receipt:
    """Return the receipt if one of the keys signed all that it says, or raise. No ledger is needed.

    The document is the receipt's JSON or its page. A genuine receipt may still not be `verified`: read its
    `verdict`. With `subject_id`, the receipt must be for that id, among any others, in that `scope`.
    """
    trusted = [VerifierKey.parse(key) for key in ([keys] if isinstance(keys, str) else keys)]
    subject = None if subject_id is None else subject_text(in_scope(subject_id, scope))
    if len(document) > MAX_RECEIPT_BYTES:
        raise NotGenuineError(f"this is not a receipt: one is under {MAX_RECEIPT_BYTES // 10**6} MB")
    page = SignedPage.parse(document) if is_page(document) else None
    claimed, proof, openings = _parse(page.receipt if page else document)
    rotations = _rotations(claimed)
    if page:
        page.verify(rotations, trusted)
    signed = proof.verify(latest_keys(rotations, trusted))
    if signed.type != "receipt":
        raise NotGenuineError("the signed entry is not a receipt")
    try:
        if signed["version"] > RECEIPT_VERSION:
            raise InvalidInputError("the receipt has a newer format than this Quietus reads: upgrade it")
        _check_openings(signed, openings)
        receipt = Receipt(proof, openings, rotations, [] if subject is None else [subject])
        derived = receipt.to_dict()
    except (InvalidInputError, NotGenuineError):
        raise
    except (LedgerUnavailableError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise NotGenuineError("the signed entry is a malformed receipt") from None
    for name in {**derived, **claimed}:
        if name not in derived:
            raise NotGenuineError("the receipt has a field that the ledger did not sign")
        if name not in claimed or _exact(claimed[name]) != _exact(derived[name]):
            raise NotGenuineError(f"the receipt's `{name}` is not what the ledger signed")
    is_of_kind = isinstance(subject, ScopeId) == bool(receipt.scope)
    if subject is not None and not (is_of_kind and any(each.id == subject for each in receipt.ids)):
        if not (openings.salt or id_key_in(proof)):
            raise NotGenuineError(
                "this copy names nobody: fetch it again by id, with `quietus receipts ID --json`"
            )
        raise NotGenuineError("the receipt is for another subject")
    return receipt


def _parse(document: str | bytes) -> tuple[dict[str, Any], Proof, Openings]:
    try:
        claimed = json.loads(_text_of(document), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        raise NotGenuineError("this is not a receipt: it is not JSON, or it is cut short") from None
    match claimed:
        case [{"certificate": _} as only]:  # As `quietus receipts ID --json` prints one.
            claimed = only
        case [{"certificate": _}, *_]:
            raise InvalidInputError(
                f"this is a list of {len(claimed)} receipts: save each in a file of its own"
            )
    match claimed:
        case {
            "certificate": {
                "proof": str(proof),
                "salt": str() | None as salt,
                "subject_id": str() | None as subject,
                "requested_by": str() | None as requested_by,
            }
        }:
            request = claimed.get("request")
            reference = request.get("reference") if isinstance(request, dict) else None
            openings = Openings(
                salt, subject, requested_by, reference if isinstance(reference, str) else None
            )
            return dict(claimed), Proof.parse(proof), openings
    raise NotGenuineError("this is not a receipt: it has no whole certificate")


def _text_of(document: str | bytes) -> str:
    """Return the text without a byte order mark, which `json.loads` drops from bytes alone."""
    if isinstance(document, str):
        return document.removeprefix("\ufeff")
    return document.decode(json.detect_encoding(document))


def _rotations(claimed: Mapping[str, Any]) -> list[Proof]:
    texts = claimed.get("key_rotations", [])
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise NotGenuineError("the receipt's `key_rotations` is not a list of proofs")
    return [Proof.parse(text) for text in texts]


def _check_openings(signed: Entry, openings: Openings) -> None:
    opened = {name: text for name, text in asdict(openings).items() if text is not None and name != "salt"}
    commitments = {**signed.fields, "reference": signed.get("request", {}).get("reference")}
    if not bool(opened) == (openings.subject_id is not None) == (openings.salt is not None):
        raise NotGenuineError("the receipt's `salt` and the words that it opens do not go together")
    for name, text in opened.items():
        salt = openings.salt or ""
        if len(from_base64(salt)) != 32 or salted_hash(salt, name, text) != commitments[name]:
            raise NotGenuineError(f"the receipt's `{name}` is not what the ledger signed")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise NotGenuineError("the receipt gives a field twice, so readers could disagree on what it says")
    return fields


def _exact(value: Any) -> str:
    """Return text to compare, since Python's `==` takes 1 for true."""
    return json.dumps(value, sort_keys=True)

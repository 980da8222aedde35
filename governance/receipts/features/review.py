"""The block `review`: a person has reviewed other subjects' data that is about the receipt's subject."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from ...log.reports import Verdict
from .wording import Wording

_NO_PROOF = "This page is no proof that the mentions are gone."
_HEADLINES = {
    Verdict.VERIFIED: (
        "Certificate of review: mentions in other records",
        "The systems below were searched for this person in records that are not their own. A person "
        "reviewed each one that was found. Afterwards, none was found but those that the reviewer kept. "
        "This was not the erasure of the person's own data.",
    ),
    Verdict.UNKNOWN: (
        "Review of mentions not confirmed",
        f"Not everything could be checked, so more mentions may remain. {_NO_PROOF} The reasons are below.",
    ),
    Verdict.STILL_PRESENT: (
        "Review not finished: mentions are still present",
        f"Some records still mention this person, and no reviewer has chosen to keep them. {_NO_PROOF}",
    ),
}
_OF_INFERRED = {
    Verdict.VERIFIED: (
        "Certificate of review: records made from this person's words",
        "The systems below had made records from conversations in which this person spoke. A person reviewed "
        "each one. Afterwards, none was found but those that the reviewer kept. This was not the erasure of "
        "the person's own data, nor a search for their name.",
    ),
    Verdict.UNKNOWN: (
        "Review not confirmed",
        "Not everything could be checked, so records made from this person's words may remain.",
    ),
    Verdict.STILL_PRESENT: (
        "Review not finished: records are still present",
        "Some records made from this person's words remain, and no reviewer has chosen to keep them.",
    ),
}
COUNTS = {
    "found": "Records found",
    "redacted": "Name taken out",
    "erased": "Erased",
    "kept": "Kept, with a reason",
    "held": "Left, since they cannot be changed for now",
    "unreviewed": "Left, and not reviewed yet",
    "failed": "Left, since the change failed",
}


def signed_terms(folded: Iterable[str]) -> str:
    """Return the text that the block commits to, under the receipt's salt."""
    return json.dumps(sorted(folded), ensure_ascii=False, separators=(",", ":"))


def wording(block: Mapping[str, Any], verdict: Verdict) -> Wording:
    title, meaning = (_HEADLINES if block["terms"] else _OF_INFERRED)[verdict]
    sentences = ["“Found after” above counts only the records that the reviewer did not keep."]
    if kept := block["kept"]:
        title += f", {kept} kept" if verdict is Verdict.VERIFIED else ""
        sentences.append("The records that were kept are still there. Ask the issuer why.")
    if others := block.get("relies_on"):
        sentences.append(
            "Other copies of the program were reviewed earlier. What was kept there is counted on their own "
            f"certificates: {', '.join(others)}."
        )
    if block["terms"]:
        sentences.append(
            "The words that were searched for are not kept. The signed record has a fingerprint of them, by "
            "which whoever knows the words can check that they were the ones."
        )
    facts = [
        (label, block[name]) for name, label in COUNTS.items() if block[name] or name in ("found", "kept")
    ]
    return Wording("The review", sentences, facts, title, meaning)

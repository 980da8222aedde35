"""The block `correction`: a memory was given a new text, and its old versions were erased."""

from collections.abc import Mapping
from typing import Any

from ...log.reports import Verdict
from .wording import Wording

_HEADLINES = {
    Verdict.VERIFIED: (
        "Certificate of correction",
        "One saved memory was corrected. The system below was then searched: it had the new wording, and "
        "none of the earlier wording was found in the places listed. This was not the erasure of a person.",
    ),
    Verdict.UNKNOWN: (
        "Correction not confirmed",
        "Not everything could be checked, so the earlier wording may remain. This page is no proof of "
        "correction. The reasons are below.",
    ),
    Verdict.STILL_PRESENT: (
        "Not corrected: the earlier wording is still present",
        "The system below was searched, and some of the earlier wording was still there. This page is no "
        "proof of correction. The memory must be corrected again.",
    ),
}
_NEW_TEXT = {True: "Found in the system", False: "Not found in the system", None: "Not confirmed"}


def wording(block: Mapping[str, Any], verdict: Verdict) -> Wording:
    title, meaning = _HEADLINES[verdict]
    return Wording(
        "The correction",
        ["The counts above are of records with the earlier wording. This page repeats neither wording."],
        [("The new wording", _NEW_TEXT[block["new_text_found"]])],
        title,
        meaning,
    )

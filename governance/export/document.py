"""An export, and the two forms in which the person receives it.

Neither form names a token or tells of a legal hold. Both give text as it was written.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..errors import LegalHoldError
from ..history.timeline import DEFAULT_ACTOR
from ..log.reports import ReasonCode
from ..receipts.printing import Issuer, render
from .contents import Contents

EXPORT_VERSION = 1
_UNWRITABLE = re.compile("[\x7f-\x9f\ud800-\udfff]")
"""Control characters that JSON would pass to a terminal, and halves of a pair, which UTF-8 lacks."""


@dataclass(frozen=True)
class Export:
    """A person's data, in the clear."""

    subject_ids: Sequence[str] = field(repr=False)
    made_at: str
    complete: bool
    """Each of the person's stores was read to its end, and is not known to have withheld a row.
    What cannot be read at all is named by a class's `reason`, or in `not_covered`."""
    stores: Sequence[dict[str, Any]] = field(repr=False)
    not_covered: Sequence[str]
    history: Sequence[dict[str, Any]] = field(repr=False)
    """The timeline. A write has its `body` and its `texts` too, if the ledger keeps them."""

    @property
    def has_data(self) -> bool:
        return any(copy["rows"] for store in self.stores for copy in store["copies"])

    def to_json(self) -> str:
        """Return the JSON for the person."""
        document = {
            "version": EXPORT_VERSION,
            **vars(self),
            "stores": [{**each, "copies": list(map(_without_hold, each["copies"]))} for each in self.stores],
            "history": [_for_the_person(each) for each in self.history if not _tells_of_hold(each)],
        }
        return _as_written(document, indent=2)

    def to_html(
        self, *, issuer: Issuer | None = None, name: str | None = None, reference: str | None = None
    ) -> str:
        """Return the page for the person. `name` and `reference` are their request's."""
        return render(
            "export/page.html",
            export=self,
            contents=self.contents(),
            issuer=issuer,
            name=name,
            reference=reference,
        )

    def contents(self) -> Contents:
        """For Quietus's own pages. It is no part of the public interface."""
        return Contents.of(json.loads(self.to_json()))


def _as_written(value: Any, indent: int | None = None) -> str:
    text = json.dumps(value, indent=indent, default=str, skipkeys=True, ensure_ascii=False)
    return _UNWRITABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _tells_of_hold(event: dict[str, Any]) -> bool:
    return event["type"] in ("hold", "release") or event["result"] == LegalHoldError.code


def _without_hold(copy: dict[str, Any]) -> dict[str, Any]:
    is_held = (copy["reason"] or "").startswith(f"{ReasonCode.HELD}:")
    return {**copy, "reason": f"{ReasonCode.NOT_READ}: this could not be read"} if is_held else copy


def _for_the_person(event: dict[str, Any]) -> dict[str, Any]:
    """Return the event as if its caller had had no token, and with no escapes in the body that it sent."""
    event = dict(event)
    if event["authenticated"]:
        claim = None if event["claimed_actor"] == event["actor"] else event["claimed_actor"]
        unnamed = DEFAULT_ACTOR if event["store"] and event["operation"] else None
        event |= {"actor": claim or unnamed, "claimed_actor": claim, "authenticated": False}
    if "\\u" in (event.get("body") or ""):
        with suppress(ValueError, RecursionError):
            event["body"] = _as_written(json.loads(event["body"]))
    return event

"""The top-level blocks that features sign into a receipt, each with its wording on the certificate.

A feature passes `{name: block}` in its scope's `extra`. The receipt's document then repeats the block, and
has version 3. A block is signed for good, so it holds nothing personal.
"""

from collections.abc import Callable, Mapping
from typing import Any

from ...log.reports import Verdict
from . import correction, review, scope
from .wording import Wording

Block = Mapping[str, Any]

_WORDING: dict[str, Callable[[Block, Verdict], Wording]] = {
    "correction": correction.wording,
    "review": review.wording,
    "scope": scope.wording,
}
NAMES = tuple(_WORDING)


def blocks_in(fields: Mapping[str, Any]) -> dict[str, Block]:
    """Return the features' blocks among a receipt entry's fields."""
    return {name: fields[name] for name in NAMES if name in fields}


def wordings(blocks: Mapping[str, Block], verdict: Verdict) -> list[Wording]:
    return [_WORDING[name](block, verdict) for name, block in blocks.items()]

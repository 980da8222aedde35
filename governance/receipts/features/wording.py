"""What a feature's block says on the certificate."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Wording:
    """A section of the page, in plain words for the person. It claims no more than the block does."""

    heading: str
    sentences: Sequence[str] = ()
    facts: Sequence[tuple[str, object]] = ()
    """Labels and their values, such as counts."""
    title: str | None = None
    """The page's title, if that of an erasure would mislead. It must fit the verdict, whichever that is."""
    meaning: str | None = None
    """The paragraph under that title."""

"""A hit, what a reviewer decides about it, and what a scan has found."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from ...adapters.rights.scanning import RowKind, TextRow
from ..erasure.reasons import Reason
from ..errors import InvalidInputError
from ..stores.governed import GovernedStore
from ..subjects import SubjectRef
from ..validation import require_text

Action = Literal["redact", "erase", "keep"]
ACTIONS: tuple[Action, ...] = get_args(Action)


@dataclass(frozen=True)
class Passage:
    """Words that name the person, and where they stand."""

    copy: str
    field: str
    text: str


@dataclass(frozen=True)
class Mention:
    """Something of another subject's that a person must review."""

    key: str
    """An opaque id of the hit as it was seen. If its words change, it gets another."""
    memory_id: str | None
    """None for a chat turn or an entity that goes with no memory among the hits."""
    store: str
    copy: str
    subject_id: str | None = field(repr=False)
    """None if it has no subject, or if nobody knows the id any more."""
    text: str = field(repr=False)
    held: bool
    """A legal hold keeps it, so it can be neither redacted nor erased."""
    passages: tuple[Passage, ...] = field(default=(), repr=False)
    """All that the decision is about: the text, and the metadata, versions, turns and entities with it."""
    actions: tuple[Action, ...] = ACTIONS
    """What the store lets a review do with it."""


@dataclass(frozen=True)
class Review:
    """A reviewer's decision on one hit. To keep it takes a reason."""

    action: Action
    reason: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.action not in ACTIONS:
            raise InvalidInputError(f"a review's action must be one of {', '.join(ACTIONS)}")
        if self.action == "keep" or self.reason is not None:
            require_text("the reason for keeping a hit", self.reason or "")


class Mentions(list[Mention]):
    def __init__(self, found: Iterable[Mention] = (), gaps: Iterable[str] = ()) -> None:
        super().__init__(found)
        self.gaps = list(gaps)
        """A sentence for each part of a store that could not be read. It may hold more hits."""


@dataclass(frozen=True)
class Hit:
    """A `Mention`, with what is needed to act on it."""

    mention: Mention
    governed: GovernedStore
    owner: SubjectRef
    rows: Sequence[TextRow]
    """The first is the one that the mention shows. The others go with it."""

    @property
    def memory(self) -> TextRow | None:
        """The live memory, if that is what the hit is."""
        return self.rows[0] if self.rows[0].kind is RowKind.MEMORY else None


@dataclass
class Findings:
    """What one look at the stores has found for one person."""

    hits: list[Hit]
    classes: Mapping[GovernedStore, Mapping[str, Reason | None]]
    """Each copy class that was to be read, with why it may hold more than was found."""


def require_decisions(decisions: Mapping[str, Review]) -> dict[str, Review]:
    if not isinstance(decisions, Mapping) or not all(
        isinstance(key, str) and isinstance(each, Review) for key, each in decisions.items()
    ):
        raise InvalidInputError("decisions must map the key of each hit to a Review")
    return dict(decisions)

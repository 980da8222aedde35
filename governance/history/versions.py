"""Each memory's chain of versions, derived from the log each time and stored nowhere.

A rejected call is no version. A delete ends a memory only once the store has said that it applied.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...adapters.calls import Effect, Status
from ..log.entries import LogEntry, ReceiptEntry
from ..state.subject_log import LoggedWrite, SubjectLog
from ..subjects import ANYBODY
from .timeline import Event, Timeline

Step = LoggedWrite | ReceiptEntry


class Key(NamedTuple):
    place: str
    reference: str
    """The object's, or `#` and the index of a write whose store did not say what it made."""

    @property
    def nameless(self) -> bool:
        return self.reference.startswith("#")


@dataclass(frozen=True)
class Version(Event):
    text: str | None = None
    """What the store held afterwards. Only with `keep_content`, and until it is erased."""
    body: str | None = None
    """What the call sent, likewise."""
    valid_to: str | None = None
    """When the next version began: its `valid_from`, or else when it was recorded. None if there is none."""
    supersedes: int | None = None
    """The `entry` of the version that this one replaced or ended."""
    superseded_by: int | None = None


@dataclass(frozen=True)
class Chain:
    """The writes to one memory and the erasures of it, oldest first."""

    timeline: Timeline
    key: Key
    steps: Sequence[Step]

    @property
    def writes(self) -> list[LoggedWrite]:
        """The steps that gave the memory a text."""
        return [step for step in self.steps if isinstance(step, LoggedWrite) and step.intent.effect.adds]

    @property
    def current_writes(self) -> list[LoggedWrite]:
        """The writes since the memory was last deleted or erased."""
        ended = max((entry_of(step).index for step in self.steps if _ends(step)), default=-1)
        return [write for write in self.writes if write.intent.index > ended]

    def version(self, step: Step) -> Version:
        timeline, event = self.timeline, vars(self.timeline.event(step))
        index, successors = entry_of(step).index, self._successors
        event = event | {"supersedes": self._predecessors.get(index)}
        if later := successors.get(index):
            event |= {"valid_to": valid_since(later), "superseded_by": entry_of(later).index}
        if isinstance(step, ReceiptEntry):
            return Version(**event)
        return Version(**event, text=timeline.text(step, self.key.reference), body=timeline.body(step))

    @cached_property
    def _successors(self) -> dict[int, Step]:
        """By a write's index: the next step that is known to have replaced its text, or ended the memory."""
        successors, standing = dict[int, Step](), list[int]()
        for step in self.steps:
            if isinstance(step, ReceiptEntry) or step.status is Status.APPLIED:
                successors.update(dict.fromkeys(standing, step))
                standing = []
            if isinstance(step, LoggedWrite) and step.intent.effect.adds:
                standing.append(step.intent.index)
        return successors

    @cached_property
    def _predecessors(self) -> dict[int, int]:
        return {entry_of(later).index: index for index, later in self._successors.items()}


def valid_since(step: Step) -> str:
    """Return the time that the step's caller declared, or else when it was recorded."""
    declared = step.intent.valid_from if isinstance(step, LoggedWrite) else None
    return declared or entry_of(step).first_recorded_at


def entry_of(step: Step) -> LogEntry:
    return step.intent if isinstance(step, LoggedWrite) else step


def chains(timeline: Timeline) -> dict[Key, Chain]:
    log, found, live = timeline.log, defaultdict[Key, list[Step]](list), set[Key]()
    steps: list[Step] = [*log.writes.values(), *log.receipts]
    if ANYBODY not in log.refs:  # A reset names no subject, and ends everyone's memories.
        unnamed = SubjectLog.read(timeline.view, [ANYBODY]).writes.values()
        steps += (write for write in unnamed if write.intent.effect is Effect.RESET)
    for step in sorted(steps, key=lambda each: entry_of(each).index):
        keys = _reached(step, live)
        for key in keys:
            found[key].append(step)
        if _ends(step):
            live.difference_update(keys)
        elif isinstance(step, LoggedWrite) and step.intent.effect.adds:
            live.update(keys)
    return {key: Chain(timeline, key, each) for key, each in found.items()}


def _ends(step: Step) -> bool:
    return isinstance(step, ReceiptEntry) or (not step.intent.effect.adds and step.status is Status.APPLIED)


def _reached(step: Step, live: set[Key]) -> list[Key]:
    if isinstance(step, ReceiptEntry):
        verified = step.places if step.is_of_erasure else {}
        return [key for key in live if verified.get(key.place)]
    intent = step.intent
    if step.status is Status.REJECTED:
        return []
    if intent.effect in (Effect.DELETE_SUBJECT, Effect.RESET):
        return [key for key in live if key.place == intent.place]
    if intent.effect is Effect.WRITE:
        return [
            Key(intent.place, each) for each in ([f"#{intent.index}"] if step.made is None else step.made)
        ]
    return [Key(intent.place, each) for each in step.objects]

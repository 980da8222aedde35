"""Working out what came from chosen episodes and facts, and whether it is still there. No I/O.

What only they support goes. What other episodes or facts support too stays, without what it took from them.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .graph import Row

CLASSES = ("episodes", "facts", "entities", "entity_summaries", "communities", "saga_summaries")
SUMMARIES = CLASSES[3:]
"""The classes that can repeat an episode or a fact, and keep no link to it."""
_LONGEST_SUMMARY = 1000

Links = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Snapshot:
    """A subject's part of one graph. The rows are by id."""

    episodes: Mapping[str, Row]
    facts: Mapping[str, Row]
    entities: Mapping[str, Row]
    communities: Mapping[str, Row]
    sagas: Mapping[str, Row]
    mentions: Links
    """From an episode to an entity."""
    fact_ends: Links
    members: Links
    """From a community to an entity."""
    saga_episodes: Links


class Rewrite(NamedTuple):
    """A change to an entity or a fact that stays."""

    row: Row
    values: Row
    dropped_attributes: Collection[str]


@dataclass
class Derived:
    """The chosen episodes and facts in one graph, with all that came from them."""

    episodes: frozenset[str]
    facts: dict[str, str] = field(default_factory=dict)
    """The text of each fact that goes."""
    entities: set[str] = field(default_factory=set)
    communities: set[str] = field(default_factory=set)
    sagas: set[str] = field(default_factory=set)
    """The sagas whose summaries go."""
    shared_facts: dict[str, Rewrite] = field(default_factory=dict)
    shared_entities: dict[str, Rewrite] = field(default_factory=dict)

    @property
    def ids(self) -> set[str]:
        return {*self.facts, *self.entities, *self.communities, *self.shared_facts, *self.shared_entities}

    def left_in(self, now: Snapshot) -> dict[str, list[Row]]:
        """Return the rows of each copy class that still hold some of it."""
        facts = [
            row
            for key, row in now.facts.items()
            if key in self.facts
            or self.episodes.intersection(row["episodes"] or ())
            or (key in self.shared_facts and _keeps_attributes(row, self.shared_facts[key]))
        ]
        summaries = [row for key, row in now.entities.items() if self._is_stale(key, row)]
        return {
            "episodes": _rows(now.episodes, self.episodes),
            "facts": facts,
            "entities": _rows(now.entities, self.entities),
            "entity_summaries": summaries,
            "communities": _rows(now.communities, self.communities),
            "saga_summaries": [row for row in _rows(now.sagas, self.sagas) if row["summary"]],
        }

    def _is_stale(self, key: str, row: Row) -> bool:
        if not (rewrite := self.shared_entities.get(key)):
            return False
        summary, wanted = row["summary"] or "", rewrite.values.get("summary")
        old = (rewrite.row["summary"], *self.facts.values())
        repeats = wanted is not None and any(text and text in summary and text not in wanted for text in old)
        return repeats or _keeps_attributes(row, rewrite)


def trace(graph: Snapshot, episodes: Collection[str], facts: Collection[str]) -> Derived:
    found = Derived(frozenset(episodes))
    for key, row in graph.facts.items():
        sources = row["episodes"] or []
        others = [each for each in sources if each not in found.episodes]
        if key in facts or (sources and not others):
            found.facts[key] = row["text"] or ""
        elif others != sources:
            erased, kept = _texts(graph.episodes, found.episodes), _texts(graph.episodes, others)
            found.shared_facts[key] = Rewrite(row, {"episodes": others}, _only_from(row, erased, kept))
    mentions, ends = _by_target(graph.mentions), _by_target(graph.fact_ends)
    for key in graph.entities:
        _trace_entity(graph, found, key, mentions[key], ends[key])
    # A community's summary is made from its members' summaries, as they were when it was built.
    changed = found.entities | {key for key, e in found.shared_entities.items() if "summary" in e.values}
    found.communities = {each for each, member in graph.members if member in changed} & set(graph.communities)
    found.sagas = {each for each, member in graph.saga_episodes if member in found.episodes} & set(
        graph.sagas
    )
    return found


def _trace_entity(graph: Snapshot, found: Derived, key: str, episodes: set[str], facts: set[str]) -> None:
    row, erased_episodes, erased_facts = (
        graph.entities[key],
        episodes & found.episodes,
        facts & {*found.facts},
    )
    if not (erased_episodes or erased_facts):
        return
    kept_episodes, kept_facts = episodes - erased_episodes, facts - erased_facts
    if not (kept_episodes or kept_facts):
        found.entities.add(key)
        return
    # An episode feeds the summary of each entity that it mentions. A triplet's fact feeds none.
    was_summarized = erased_episodes or any(
        found.facts[each] in (row["summary"] or "")
        or episodes.intersection(graph.facts[each]["episodes"] or ())
        for each in erased_facts
    )
    values = {"summary": _summary(_rows(graph.facts, kept_facts))} if was_summarized else {}
    erased = _texts(graph.episodes, erased_episodes) + _texts(graph.facts, erased_facts)
    kept = _texts(graph.episodes, kept_episodes) + _texts(graph.facts, kept_facts)
    if (dropped := _only_from(row, erased, kept)) or values:
        found.shared_entities[key] = Rewrite(row, values, dropped)


def _summary(facts: Iterable[Row]) -> str:
    """Return a summary as Graphiti writes a short one, with a line for each fact that still holds."""
    lines = list(dict.fromkeys(row["text"] for row in facts if row["text"] and row["holds"]))
    return "\n".join([*lines, ""])[: _LONGEST_SUMMARY + 1].rpartition("\n")[0]


def _only_from(row: Row, erased: Sequence[str], kept: Sequence[str]) -> list[str]:
    """Return the attributes that have a value which an erased text has, and no other text does."""

    def is_only_erased(value: object) -> bool:
        if isinstance(value, list | dict):
            return any(map(is_only_erased, value.values() if isinstance(value, dict) else value))
        words = re.compile(rf"(?<![0-9a-z]){re.escape(str(value))}(?![0-9a-z])", re.IGNORECASE)
        return value not in (None, "") and any(map(words.search, erased)) and not any(map(words.search, kept))

    return [name for name, value in row["attributes"].items() if is_only_erased(value)]


def _keeps_attributes(row: Row, rewrite: Rewrite) -> bool:
    old = rewrite.row["attributes"]
    return any(row["attributes"].get(name) == old[name] for name in rewrite.dropped_attributes)


def _rows(rows: Mapping[str, Row], keys: Iterable[str]) -> list[Row]:
    return [rows[key] for key in sorted(keys) if key in rows]


def _texts(rows: Mapping[str, Row], keys: Iterable[str]) -> list[str]:
    return [row["text"] or "" for row in _rows(rows, keys)]


def _by_target(links: Links) -> dict[str, set[str]]:
    sources = defaultdict(set)
    for source, target in links:
        sources[target].add(source)
    return sources

"""A scope's timeline: its own entries, and the writes in it, which lie in the logs of their users."""

from ...ledger import Ledger
from ..state.members import Members
from ..subjects import ScopeId
from .timeline import Event, Timeline


def scope_timeline(ledger: Ledger, scope: ScopeId) -> list[Event]:
    members = Members(ledger, scope)
    with ledger.read() as view:
        own = Timeline(view, [members.ref]).events(ledger)
        theirs = Timeline(
            view, sorted({ref for write in members.writes for ref in write.intent.subjects}) or [members.ref]
        )
        calls = (write for write in members.writes if write.intent.part_of is None)
        return sorted([*own, *map(theirs.event, calls)], key=lambda event: event.entry)

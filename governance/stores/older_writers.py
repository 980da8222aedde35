"""Finding a live process that writes under a release which would ignore a newer rule of the ledger."""

from collections.abc import Iterator

from ...ledger import Ledger
from ..errors import InvalidInputError
from ..log.entries import InstanceEntry, place_of, read_facts
from .presence import sightings

_PAGE = 2000


def refuse_beside_older_writer(ledger: Ledger, ignored: str) -> None:
    if any(places_of_older_writers(ledger)):
        raise InvalidInputError(
            f"a process that runs an older Quietus uses this ledger, and would ignore {ignored}. "
            "Upgrade or stop it first"
        )


def places_of_older_writers(ledger: Ledger) -> Iterator[str]:
    """Yield where each live process has written that has never noted its presence as ours do."""
    strangers = set(ledger.liveness.alive()) - {ledger.liveness.name()}
    with ledger.read() as view:
        size = view.size()
        for known in read_facts(view, "instance", InstanceEntry):
            strangers -= sightings(view, known.instance).keys()
    marks = [f'"process":"{name}"'.encode() for name in strangers]
    for start in range(0, size if marks else 0, _PAGE):
        with ledger.read() as view:
            theirs = [at for at, body in view.bodies(start, size, _PAGE) if any(e in body for e in marks)]
            entries = [entry for index in theirs for entry in view.entries(index, 1)]
        yield from (place_of(each["instance"]) for each in entries if each.get("instance"))

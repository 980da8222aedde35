"""Finding a live process that writes to a store under a release which knows neither rebuilds nor seals."""

from ..log.entries import InstanceEntry, place_of, read_facts
from .governed import GovernedStore
from .presence import sightings

_PAGE = 2000


def has_older_writer(governed: GovernedStore) -> bool:
    """Whether a live process has written to the store, and has never noted its presence as ours do."""
    ledger = governed.ledger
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
        if any(place_of(each.get("instance", "")) == governed.place for each in entries):
            return True
    return False

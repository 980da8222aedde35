"""The hash of what a look found, by which an erasure can be tied to the dry run that was reviewed."""

import json
from collections.abc import Sequence

from ...ledger import Ledger
from .lineage import Descendant
from .store_run import Visit


def manifest_hash(
    ledger: Ledger,
    refs: Sequence[str],
    last_added: int | None,
    visits: Sequence[Visit],
    derived: Sequence[Descendant],
) -> str:
    """Keyed, so that it gives nothing away. Residue is left out: others' erasures change it."""
    listed = [
        (visit.governed.instance, copy.name, look.sighting.count, sorted(look.objects))
        for visit in visits
        for copy in visit.classes
        if not copy.residue and (look := visit.before.get(copy.name))
    ]
    manifest = [sorted(refs), last_added, listed, *((*each.key, each.write) for each in derived)]
    return ledger.lookup.digest("manifest", json.dumps(manifest)).hex()

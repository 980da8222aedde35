"""Which corrections have begun and have no receipt. The write sets a fact, and the receipt clears it."""

from ...ledger import Ledger
from ..log.entries import WriteEntry, read_facts
from .subject_log import SubjectLog

_UNDER_WAY = "correcting"


def correction_fact(place: str, reference: str) -> str:
    return f"{_UNDER_WAY}/{place}/{reference}"


def cut_short(ledger: Ledger) -> list[WriteEntry]:
    """Return the writes of the corrections whose processes have ended, unless the memory is erased by now."""
    with ledger.read() as view:
        return [
            write
            for write in read_facts(view, _UNDER_WAY, WriteEntry)
            if not (write.process and ledger.liveness.is_alive(write.process))
            and not SubjectLog.read(view, write.subjects).was_erased(
                write.place, write.objects[0], write.index
            )
        ]

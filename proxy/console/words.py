"""Quietus's messages, without what only an engineer can use: commands, flags and the classes of errors."""

import re

from ...governance.errors import MemoryChangedError
from ...governance.requests.answers import Obstacle
from ...ledger import LedgerUnavailableError, NotGenuineError, QuietusError

_CLAUSE = re.compile(r"(?<=[.:;]) ")
_FOR_ENGINEERS = re.compile(r"`|(?<![\w-])--[a-z]|\w\(\)")
_ERROR_CLASS = re.compile(r" ?\(?\b[A-Z]\w*(Error|Exception|Timeout)\b( \d{3})?\)?")
OBSTACLES = {
    Obstacle.CHANGED: "The request has changed since you previewed it. Preview it again.",
    Obstacle.RESOLVER_FAILED: "The service that looks up emails did not answer. Try again later.",
    Obstacle.NOT_NAMED: "The request no longer names its person. Say who it is about, or close it.",
    Obstacle.EMAIL_IS_ID: "A store uses this email as an id. If that is this person, give it as their id.",
    Obstacle.NO_MAP: "No store uses this email as an id, but the person may have another id. "
    "Upload a map of emails, or say who the request is about.",
    Obstacle.NO_MATCH: "This email matches no id. Say who the request is about, or close it.",
    Obstacle.NEVER_HELD: "No store has ever held this id. Check its spelling, or close the request.",
    Obstacle.NOT_ALL_READ: "Nothing was found, but a store could not be read.",
    Obstacle.HELD: "A legal hold keeps this data, so the request must wait.",
    Obstacle.WAITS: "The same person asked for a copy of their data or of its reads first, and "
    "erasing would empty it.",
    Obstacle.READMITTED: "The person has come back since this erasure began. To erase them again, "
    "say again who the request is about.",
    Obstacle.NOT_VERIFIED: "Not every copy is shown to be gone. The receipt says why, and what to do.",
    Obstacle.EXPORT_INCOMPLETE: "A store could not be read in full, so there is no export yet.",
    Obstacle.EXPORT_WAITS: "The export waits for you to review it.",
    Obstacle.NEEDS_CORRECTION: "It waits for you to find the memory, and to say what is right.",
    Obstacle.NEEDS_MEMORIES: "It waits for you to choose the memories to erase.",
    Obstacle.NEEDS_REVIEW: "It waits for you to review the mentions.",
    Obstacle.NEEDS_INFERRED_REVIEW: "It waits for you to review the memories drawn from group chats.",
    Obstacle.READS_NOT_LOGGED: "Reads are not recorded here. Ask whoever runs Quietus, or refuse the request "
    "with that ground.",
    Obstacle.ANSWERED_BEFORE: "An earlier answer had already settled this request. Reopen it to do more.",
    Obstacle.AWAITS_APPROVAL: "Nothing is erased yet. It waits for a second person, under Approvals.",
    Obstacle.UNSUPPORTED: "It cannot be done here, as when an application still runs an older Quietus. "
    "Ask whoever runs it.",
}


def plain(message: str) -> str:
    """Return a message as a sentence for the officer."""
    clauses = (each for each in _CLAUSE.split(message) if not _FOR_ENGINEERS.search(each))
    text = _ERROR_CLASS.sub("", " ".join(clauses)).strip().rstrip(".:;")
    return f"{text[:1].upper()}{text[1:]}." if text else "That did not work. Ask whoever runs Quietus."


def plain_error(error: QuietusError) -> str:
    if isinstance(error, NotGenuineError):  # The console checks nothing but its own ledger.
        return "Part of the ledger cannot be read, and it may be damaged. Ask whoever runs Quietus."
    if isinstance(error, MemoryChangedError):
        return "The memory has changed since you opened it, so nothing was replaced. Read it again below."
    return plain(str(error)) + " Ask whoever runs Quietus." * isinstance(error, LedgerUnavailableError)

"""Why a receipt is not verified, in the officer's words, and the buttons that may put it right.

A signed reason is written for an engineer, and never changes. Only its code is read here.
"""

import re
from enum import StrEnum
from typing import NamedTuple

from ...governance.log.reports import Kind, ReasonCode
from ...governance.receipts.receipt import Receipt


class Remedy(StrEnum):
    ERASE_AGAIN = "erase_again"
    LOOK_AGAIN = "look_again"
    WAIT_LONGER = "wait_longer"
    CHECK_STORE = "check_store"
    RETIRE = "retire"
    PURGE = "purge"
    REVIEW_INFERRED = "review_inferred"


class Explanation(NamedTuple):
    words: str
    """`{}` stands for the store's name."""
    remedies: tuple[Remedy, ...]


_ERASE, _LOOK, _CHECK = Remedy.ERASE_AGAIN, Remedy.LOOK_AGAIN, Remedy.CHECK_STORE

EXPLANATIONS = {
    ReasonCode.REMAINS: Explanation(
        "The store {} still has data. If it stays after another erasure, tell whoever runs the store.",
        (_ERASE, _CHECK),
    ),
    ReasonCode.OUT_OF_REACH: Explanation(
        "The store {} keeps a copy that Quietus cannot reach. Ask whoever runs the store, or its vendor, "
        "to delete it. The receipt's JSON file tells them how.",
        (_LOOK,),
    ),
    ReasonCode.FAILED: Explanation(
        "The store {} answered with an error. It may be down, or its key may be wrong. Ask whoever runs it.",
        (_ERASE, _CHECK),
    ),
    ReasonCode.TIMED_OUT: Explanation(
        "The store {} did not answer in time. It may be slow, or down.",
        (_ERASE, Remedy.WAIT_LONGER, _CHECK),
    ),
    ReasonCode.UNFINISHED: Explanation(
        "The work in the store {} is not finished yet. Each new look goes on where the last one stopped.",
        (_LOOK,),
    ),
    ReasonCode.RATE_LIMITED: Explanation(
        "The store {} allows only so many calls a minute, so the work there is not finished yet. Each new "
        "look goes on from where the last one stopped.",
        (_LOOK,),
    ),
    ReasonCode.UNSETTLED_WRITE: Explanation(
        "Something was still being saved for this person in the store {}, and may yet arrive there.",
        (_ERASE, Remedy.WAIT_LONGER),
    ),
    ReasonCode.WRITTEN_SINCE: Explanation(
        "New data was saved for this person in the store {} during the delete, and cannot be told from "
        "the old.",
        (_ERASE,),
    ),
    ReasonCode.READMITTED: Explanation(
        "The person was readmitted during the erasure, so the store {} may have new data on them.", ()
    ),
    ReasonCode.HELD: Explanation(
        "A legal hold keeps traces of deleted data in the files of the store {}. This must wait until the "
        "hold has ended.",
        (_LOOK,),
    ),
    ReasonCode.NOTHING_SHOWN: Explanation(
        "Data was saved for this person in the store {}, yet it showed none. Quietus may be looking in the "
        "wrong place. A check of the store settles that.",
        (_ERASE, _CHECK),
    ),
    ReasonCode.NOT_READ: Explanation(
        "The store {} runs somewhere that could not be reached from here, and may have data there. Ask "
        "whoever runs it to start it, or to erase the person there.",
        (_LOOK, Remedy.RETIRE),
    ),
    ReasonCode.FORKED: Explanation(
        "Another running program has its own copy of the store {}, and nobody has read that copy. Ask "
        "whoever runs the application to restart it.",
        (_ERASE, Remedy.RETIRE),
    ),
    ReasonCode.OTHER_CLIENT: Explanation(
        "Another application saved memories under the store name {}, and they are not in the store that "
        "Quietus read. Ask whoever runs that application to erase the person there too.",
        (_ERASE, _CHECK),
    ),
    ReasonCode.NOT_LISTED: Explanation(
        "A memory was saved in the store {}, which did not list it. The store may need more time.",
        (_ERASE, Remedy.WAIT_LONGER),
    ),
    ReasonCode.UNPROVEN_LISTING: Explanation(
        "The store {} has never shown anything under this id, not even test data, so its empty answer "
        "proves nothing.",
        (_ERASE, _CHECK),
    ),
    ReasonCode.UNTESTED_VERSION: Explanation(
        "The store {} runs a version that Quietus has not been tested with, and may keep copies in new "
        "places. A check of the store looks for them. Erase again once it has passed.",
        (_ERASE, _CHECK),
    ),
    ReasonCode.NO_READ_BACK: Explanation(
        "The store {} gives Quietus no way to read it. Ask whoever runs Quietus to set that up.", (_LOOK,)
    ),
    ReasonCode.NO_ANSWER: Explanation(
        "The store {} reported a problem when it was asked for this data. Ask whoever runs it.",
        (_ERASE, _CHECK),
    ),
    ReasonCode.STRANGE_ANSWER: Explanation(
        "The store {} gave an answer that Quietus cannot read, and that may be data. Ask whoever runs it.",
        (_ERASE, _CHECK),
    ),
    ReasonCode.HIDDEN_ERRORS: Explanation(
        "The store {} looks empty when it fails, and it did not show that it was working.", (_LOOK, _CHECK)
    ),
    ReasonCode.WHOLE_SUBJECTS_ONLY: Explanation(
        "The store {} cannot delete a single memory. Only erasing the whole person removes it.", ()
    ),
    ReasonCode.NOT_BY_ID: Explanation(
        "Part of the store {} cannot be searched for a single memory. Only erasing the whole person shows "
        "that it is gone.",
        (),
    ),
    ReasonCode.UNCOMMITTED: Explanation(
        "The store {} began the delete and did not save it, so others still see the data. Ask whoever runs "
        "the application.",
        (_ERASE,),
    ),
    ReasonCode.AMBIGUOUS_ID: Explanation(
        "The store {} answered with data that names nobody, and may be other people's, so it was left. Ask "
        "whoever runs the store.",
        (_ERASE,),
    ),
    ReasonCode.ORPHANS: Explanation(
        "The store {} keeps the history of memories that were deleted without Quietus. Nobody can tell "
        "whose they were, so some may be this person's.",
        (_ERASE, Remedy.PURGE),
    ),
    ReasonCode.UNCLAIMED: Explanation(
        "The store {} shares its history with others, and some of it may be this person's or somebody "
        "else's. Ask whoever runs Quietus to say whose it is.",
        (_ERASE,),
    ),
    ReasonCode.UNSCRUBBED_FILES: Explanation(
        "The files of the store {} keep deleted data, and Quietus cannot rewrite them. Ask whoever runs the "
        "store to move it to a database that can be cleaned.",
        (_LOOK,),
    ),
    ReasonCode.REPLACED_PARTS: Explanation(
        "Parts of the store {} were replaced or moved while it was in use, and may still have data. Ask "
        "whoever runs the application to put them back.",
        (_ERASE,),
    ),
    ReasonCode.OTHER_ID: Explanation(
        "The store {} keeps this person's data under another id. Ask whoever runs it which one. If that id "
        "is theirs too, erase the person under both.",
        (_LOOK,),
    ),
    ReasonCode.TURNS_HELD: Explanation(
        "A legal hold may cover this person's chat messages in the store {}, so they were left, and may "
        "repeat the memory. This must wait until the hold has ended.",
        (_LOOK,),
    ),
    ReasonCode.NEW_TEXT_MISSING: Explanation(
        "The store {} no longer has the memory that was to be corrected. Ask whoever runs it.", (_CHECK,)
    ),
    ReasonCode.AWAITS_REVIEW: Explanation(
        "The store {} has memories that were drawn from group chats in which this person spoke. They may be "
        "about someone else, so you must review them.",
        (Remedy.REVIEW_INFERRED,),
    ),
    ReasonCode.HELD_FOR_ANOTHER: Explanation(
        "Some of this person's data in the store {} is filed under someone else, and a legal hold keeps it. "
        "This must wait until the hold has ended.",
        (_ERASE,),
    ),
    ReasonCode.CANNOT_FILTER: Explanation(
        "The store {} cannot find all that is filed under such an id. Erase the people concerned instead, or "
        "ask whoever runs the store to erase it there.",
        (_LOOK,),
    ),
    ReasonCode.UNKNOWN_FIELD: Explanation(
        "Nothing in the store {} has a label of that name. Check its spelling. If you have already erased "
        "under the wrong name, readmit that, and erase under the right one.",
        (_LOOK,),
    ),
    ReasonCode.UNREADABLE: Explanation(
        "The store {} has an encrypted record that cannot be opened. Ask whoever runs Quietus.", (_LOOK,)
    ),
}
_OF_A_REVIEW = {
    ReasonCode.REMAINS: "The store {} still has records that were left for later, that have changed since "
    "you saw them, or whose removal is not verified.",
    ReasonCode.HELD: "A legal hold keeps some records in the store {}. They must wait until it has ended.",
    ReasonCode.NO_READ_BACK: "Quietus cannot search all of the store {}. Ask whoever runs it to search it.",
    ReasonCode.NOT_LISTED: "The store {} can be searched only one known person at a time, so it may have "
    "other records. Ask whoever runs it to search for those.",
    ReasonCode.HIDDEN_ERRORS: "The store {} is not known to list all of its records. Ask whoever runs it.",
    ReasonCode.NOT_READ: "Another copy of the store {} could not be reached from here. Ask whoever runs it "
    "to search that copy too.",
    ReasonCode.UNSCRUBBED_FILES: "The files of the store {} keep the earlier words of changed records. Ask "
    "whoever runs Quietus to scrub the store.",
}
"""What a code means for a search of other people's data, if that is not what it means for an erasure."""
_GAP = re.compile(r"(?P<store>.+?) \([\w, ]+\) (?P<code>\w+):")
_OF_A_LATER_RELEASE = Explanation("Nothing is proved about the store {}. Ask whoever runs Quietus.", (_LOOK,))
_COPIES = {
    "all": "Everything",
    "file_bytes": "Traces in its files",
    "graph_bytes": "Traces in its graph's file",
    "messages": "Chat messages",
    "batch_items": "Bulk uploads",
    "inferred_memories": "Memories drawn from group chats",
    "changed_memories": "Memories that were changed",
    "kept_content": "Copies kept in the ledger",
    "clones": "Copies of the graph",
}


def explanation(reason: str) -> Explanation:
    code = reason.partition(":")[0]
    return EXPLANATIONS[ReasonCode(code)] if code in EXPLANATIONS else _OF_A_LATER_RELEASE


def explained(reason: str, store: str, kind: str | None = None) -> str:
    """Return a receipt's or a preview's reason as sentences for the officer."""
    words = explanation(reason).words
    if kind == Kind.REVIEW and (code := reason.partition(":")[0]) in _OF_A_REVIEW:
        words = _OF_A_REVIEW[ReasonCode(code)]
    elif kind == Kind.CORRECTION and reason.startswith(ReasonCode.REMAINS):
        words = "The store {} still has the earlier wording. If it stays, tell whoever runs the store."
    return words.format(f"“{store}”")


def explained_gap(gap: str) -> str:
    """Return one of a scan's `gaps` as sentences for the officer."""
    found = _GAP.match(gap)
    return explained(found["code"], found["store"], Kind.REVIEW) if found else "Not all could be searched."


def awaits_review(receipt: Receipt) -> bool:
    return any(ReasonCode.AWAITS_REVIEW in store.reason_codes for store in receipt.stores)


def copy_words(name: str) -> str:
    """Return what a page calls a copy class."""
    return _COPIES.get(name) or name.replace("_", " ").capitalize()

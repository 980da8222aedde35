"""A timeline's events, and the erasures that wait for a hold, in the officer's words."""

from ...governance.history.timeline import Event
from ...governance.holds import WaitingErasure
from ...governance.state.fence import LOST

_WHAT = {
    "read": "Data was read",
    "write": "Data was saved",
    "update": "A memory was changed",
    "delete": "Some data was deleted",
    "delete_subject": "The store was told to delete all their data",
    "reset": "The whole store was emptied",
    "admin": "A setting was changed",
    "unclassified": "A call was made that may have saved data",
    "fence": "An erasure began, and new data is refused",
    "abandonment": "The erasure was called off, since the data had changed after its preview",
    "readmission": "Readmitted, so new data is allowed again",
    "hold": "A legal hold was placed",
    "release": "A legal hold was released",
    "export": "Their data was exported",
    "baseline": "What the store held was noted",
    "request": "A request was recorded",
    "row_claim": "Shared history was sorted by owner",
    "watch_end": "Quietus stopped looking for their data, and dropped its own record of their id",
    "seal_key": "A key was made, to encrypt their words",
    "seal_key_end": "The key to their encrypted words was destroyed",
    "conversion": "Some of their stored words were being encrypted, or decrypted",
    "restriction": "Their data was restricted, so it is kept and not used",
    "restriction_end": "A restriction ended",
    "inferred_review": "Memories drawn from group chats were reviewed",
    "scope_erasure": "Part of their data was in an erasure of a session, agent, app or organisation",
    "filed_rows": "Data of theirs was found under other users",
    "read_report": "Who read their data was listed, for a request",
    "receipt": "Receipt",
    "refusal": "Something was refused",
    "alert": "An alert was raised",
}
_BY_CODE = {
    "data_returned": "Erased data came back",
    "late_write": "Something was saved after the erasure",
    "subject_forgotten": "New data was refused, since the person is erased",
    "subject_restricted": "A call was refused, since the data is restricted",
    "legal_hold": "A delete or a change was refused, because of a legal hold",
}
_OUTCOMES = {
    "applied": "Done",
    "accepted": "Queued by the store",
    "rejected": "Refused by the store",
    "indeterminate": "May or may not have happened",
    "unsettled": "No answer yet",
}


def event_words(event: Event) -> tuple[str, str]:
    """Return what happened, and how a call to a store ended."""
    if event.operation == LOST:
        return "The ledger was restored from a backup, and may lack some of what was saved here", ""
    if event.type == "restriction" and event.memory:
        return "One memory was restricted, so it is kept and not used", ""
    what = _BY_CODE.get(event.result or "") or _WHAT.get(event.type, "Another step was recorded")
    return what, _OUTCOMES.get(event.result or "", "")


def waiting_words(erasure: WaitingErasure) -> str:
    if erasure.kind == "replica_purge":
        return "the deletion of an erased person's data from another copy of a store"
    return str(erasure)

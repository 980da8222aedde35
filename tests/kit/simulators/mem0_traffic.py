"""The past of a large Mem0 Platform project. A row is made when it is asked for, so a million cost nothing.

Every user has two visits, half the project's life apart. A visit is one add and nine searches.
"""

import bisect

from .mem0_platform import times

VISIT = 10
EVENTS_PER_USER, HISTORY_PER_USER = 2 * VISIT, 2


def user(number):
    return f"user-{number}"


def give_past(project, events):
    """Give a project this many events, and the history of its adds. Return the number of its users."""
    users = events // EVENTS_PER_USER
    project.older = {"events": _Rows(users, VISIT, _event), "history": _Rows(users, 1, _history)}
    return users


class _Rows:
    def __init__(self, users, per_visit, make):
        self._users, self._per_visit, self._make = users, per_visit, make
        self._purged = []

    def __len__(self):
        return 2 * self._users * self._per_visit - len(self._purged)

    def __getitem__(self, at):
        number = at
        while (past_the_gaps := at + bisect.bisect_right(self._purged, number)) != number:
            number = past_the_gaps
        visit, step = divmod(number, self._per_visit)
        tick = (visit - 2 * self._users) * VISIT + step
        return self._make(visit, step, user(visit % self._users)) | times(tick)

    def purge(self, name):
        if name.startswith("user-"):
            first = int(name.removeprefix("user-"))
            starts = (visit * self._per_visit for visit in (first, first + self._users))
            self._purged = sorted({*self._purged, *(at + n for at in starts for n in range(self._per_visit))})


def _uuid(kind, number):
    return f"{kind:08x}-0000-4000-8000-{number:012x}"


def _event(visit, step, name):
    memory, text = _uuid(1, visit), f"Note {visit}."
    if step:
        payload = {"query": "Note", "filters": {"user_id": name}}
        result = {"id": memory, "memory": text, "user_id": name}
    else:
        payload = {"messages": [{"role": "user", "content": text}], "user_id": name}
        result = {"id": memory, "data": {"memory": text}, "event": "ADD"}
    return {
        "id": _uuid(2, visit * VISIT + step),
        "event_type": "SEARCH" if step else "ADD",
        "status": "SUCCEEDED",
        "payload": payload,
        "results": [result],
    }


def _history(visit, step, name):
    row = {"id": _uuid(3, visit), "memory_id": _uuid(1, visit), "user_id": name}
    return {**row, "new_memory": f"Note {visit}.", "event": "ADD"}

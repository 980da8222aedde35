"""Reading and purging each place where Zep Cloud 3's API shows a subject's data.

Deleting a user hides what was listed under them, so each class is also read by its remembered ids.
Callers choose thread ids and may reuse one, so a thread counts only while no other user has it.
"""

import itertools
from functools import partial

from ...calls import ObjectId
from ...copies import Doubt, ReadResult, SubjectQuery
from ...http.api import Api, ListShifted, StrangeAnswer, having
from ..cloud_common.batches import OpenBatch
from ..cloud_common.session import Row
from .calls import GRAPH_PATHS, Zep, as_list

_MOST_THREADS_SCANNED = 500


class WrongUser(Exception):
    """The URL of one user showed another."""


class Holdings:
    """Reads one subject's data, with one method for each copy class."""

    def __init__(self, api: Api, query: SubjectQuery) -> None:
        self._zep, self._query, self._subject = Zep(api, query), query, query.subject
        self._session = self._zep.session

    def user(self) -> ReadResult:
        subject = self._subject
        if (row := self._zep.get("users/{}", subject)) is not None:
            if having("user_id", [row])[0]["user_id"] != subject:
                raise WrongUser
            result = ReadResult([row], [ObjectId("user", subject)])
        else:
            self._zep.require_project()
            # A server that decodes `%2F` before it routes has said nothing about this user.
            like = self._zep.users_like(subject) if "/" in subject and not self._query.ids("user") else ()
            result = ReadResult([row for row in like if row["user_id"] == subject])
        self._session.saw_user(gone=not result.rows)
        return result

    def threads(self) -> ReadResult:
        listed = self._listed_threads()
        left = self._session.survivors("thread", self._query.ids("thread") - listed, self._their_thread)
        threads = sorted({*listed, *left})
        # With no user to list them under, a thread's messages are the only way to its episodes.
        orphans = threads if self._session.user_gone else ()
        episodes = [ObjectId("episode", row["uuid"]) for each in orphans for row in self._messages(each)]
        return ReadResult(
            [{"thread_id": each} for each in threads],
            [*(ObjectId("thread", each) for each in threads), *episodes],
        )

    def purge_threads(self) -> None:
        listed = self._listed_threads()
        left = self._session.each_survivor("thread", self._query.ids("thread") - listed, self._their_thread)
        for thread in itertools.chain(sorted(listed), (each for each, _ in left)):
            self._zep.remove("threads", thread)

    def messages(self) -> ReadResult:
        listed = self._listed_threads()
        if not all(map(self._zep.thread_page, sorted(listed))):
            raise ListShifted
        left = self._session.survivors("thread", self._query.ids("thread") - listed, self._their_thread)
        found = {row["uuid"]: row for each in sorted({*listed, *left}) for row in self._messages(each)}
        return ReadResult(list(found.values()), [ObjectId("episode", uuid) for uuid in found])

    def graph(self, kind: str) -> ReadResult:
        found = self._listed(kind)
        unlisted = self._query.ids(kind) - found.keys()
        found |= self._session.survivors(kind, unlisted, partial(self._their_object, kind))
        return ReadResult(list(found.values()), [ObjectId(kind, uuid) for uuid in found])

    def purge_graph(self, kind: str) -> None:
        listed = self._listed(kind)
        unlisted = self._query.ids(kind) - listed.keys()
        left = self._session.each_survivor(kind, unlisted, partial(self._their_object, kind))
        for uuid, _ in itertools.chain(listed.items(), left):
            self._zep.remove(f"graph/{GRAPH_PATHS[kind]}", uuid)

    def thread_summaries(self) -> ReadResult:
        self.user()
        found = list(self._zep.listing("thread-summary/user", self._subject))
        unlisted = self._query.ids("thread") - {row.get("thread_id") for row in found}
        return ReadResult([*found, *self._session.survivors("summary", unlisted, self._summary).values()])

    def clones(self) -> ReadResult:
        found = []
        for kind in ("user", "graph"):
            for name in sorted(self._query.ids(f"{kind}_clone")):
                if (kind, name) == ("user", self._subject):
                    continue  # The subject is this clone, which the other classes read.
                record = self._zep.get("users/{}" if kind == "user" else "graph/{}", name)
                lists = (self._zep.listing(f"{path}/{kind}", name) for path in GRAPH_PATHS.values())
                if record is not None or any(itertools.chain.from_iterable(lists)):
                    found.append(ObjectId(f"{kind}_clone", name))
        return ReadResult([obj._asdict() for obj in found], found)

    def batch_items(self) -> ReadResult:
        items = [item for batch in self._batches() for item in batch.theirs]
        theirs = [item for item in items if self._is_theirs(item)]
        return ReadResult(theirs, doubt=Doubt.OTHER_ID if self._has_items_in_reused_threads() else None)

    def purge_drafts(self) -> None:
        for batch in self._batches():
            is_all_theirs = not batch.has_others and all(map(self._is_theirs, batch.theirs))
            if batch.status in ("draft", "invalid") and is_all_theirs:
                self._zep.remove("batches", batch.id)

    def _batches(self) -> list[OpenBatch]:
        """Return the open batches that name the subject, or a thread id that they have had."""
        self.user()
        threads = self._query.ids("thread")
        return self._zep.batches().holding(
            lambda item: (
                item["user_id"] == self._subject if item.get("user_id") else item.get("thread_id") in threads
            )
        )

    def _is_theirs(self, item: Row) -> bool:
        return bool(item.get("user_id")) or not self._is_someone_elses(item["thread_id"])

    def _has_items_in_reused_threads(self) -> bool:
        """Whether a batch that was written for the subject names a thread id that has a new owner."""
        written = (batch for batch in self._batches() if batch.id in self._query.ids("batch"))
        return not all(self._is_theirs(item) for batch in written for item in batch.theirs)

    def _listed_threads(self) -> set[str]:
        self.user()
        if answer := self._session.ask("GET /api/v2/users/{}/threads", self._subject):
            listed = having("thread_id", as_list(answer.body))
            if not all(map(self._may_be_theirs, listed)):
                raise StrangeAnswer(listed)
            threads = {row["thread_id"] for row in listed}
            slashed = min((each for each in threads if "/" in each), default=None)
            if slashed and self._zep.thread_page(slashed):
                self._session.progress["routes_slashes"] = True
            return threads
        # A server that decodes `%2F` before it routes answers 404 for a thread that it has.
        has_slash = any("/" in each for each in self._query.ids("thread"))
        is_blind = has_slash and not self._session.progress.get("routes_slashes")
        if self._query.ids("user") and not is_blind:
            return set()  # An inventory listed them before the user went.

        def scan() -> list[str]:
            every = self._zep.all_threads(None if is_blind else _MOST_THREADS_SCANNED)
            return [row["thread_id"] for row in every if row.get("user_id") == self._subject]

        return set(self._session.until_empty("all_threads", scan))

    def _listed(self, kind: str) -> dict[str, Row]:
        self.user()
        return {row["uuid"]: row for row in self._zep.listing(f"{GRAPH_PATHS[kind]}/user", self._subject)}

    def _messages(self, thread: str) -> list[Row]:
        return self._zep.messages(thread) if self._their_thread(thread) else []

    def _summary(self, thread: str) -> Row | None:
        return row if (row := self._zep.summary(thread)) and not self._is_someone_elses(thread) else None

    def _their_object(self, kind: str, uuid: str) -> Row | None:
        row = self._zep.graph_object(kind, uuid)
        return row if row and not self._is_someone_elses(row.get("thread_id")) else None

    def _may_be_theirs(self, row: Row) -> bool:
        return row.get("user_id") in (None, "", self._subject)

    def _their_thread(self, thread: str) -> Row | None:
        page = self._zep.thread_page(thread)
        return page if page and self._may_be_theirs(page) else None

    def _is_someone_elses(self, thread: str | None) -> bool:
        page = self._zep.thread_page(thread) if thread else None
        return page is not None and not self._may_be_theirs(page)

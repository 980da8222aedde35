"""Reading a subject back from Zep Cloud 4: by its user, and by every UUID that it is known to have had."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from ...calls import ObjectId
from ...copies import Doubt, OutOfTime, ReadResult, SubjectQuery
from ...http.api import Api
from ..cloud_common.session import Row
from .calls import CHILD_KINDS, ChildKind, Zep, name_of, required, task_of

SHOW_HIDDEN = (
    "Zep hides the episodes that broke a content policy. "
    "Turn on the project's `include_policy_violating_episodes`, then ask again"
)


class Holdings:
    """Reads and purges one subject's data, with one method for each copy class."""

    def __init__(self, api: Api, query: SubjectQuery, is_deleting: Callable[[Zep, str], bool]) -> None:
        """`is_deleting` says whether the delete of a user, given by UUID, is still running."""
        self._zep, self._query, self._subject = Zep(api, query), query, query.subject
        self._session, self._is_deleting = self._zep.session, partial(is_deleting, self._zep)

    def users(self) -> ReadResult:
        """Read the subject's users. One that matches by UUID but has another id is counted, not deleted."""
        if not self._query.is_inventory:
            self._zep.await_deletes()
        found, is_running = self._users()
        if is_running and not found and not self._query.is_inventory:
            raise OutOfTime  # Zep may hide what its delete has not reached yet.
        own = [ObjectId("user", key) for key, user in found.items() if name_of(user) == self._subject]
        return ReadResult(list(found.values()), own)

    def delete_users(self) -> dict[str, str]:
        """Delete the subject's users, and return each one's task by its UUID."""
        self._session.begin_erasure()
        own = [key for key, user in self._users()[0].items() if name_of(user) == self._subject]
        answers = {key: self._session.remove_user("DELETE users/{}", key) for key in own}
        return {key: task for key, answer in answers.items() if (task := task_of(answer))}

    def threads(self) -> ReadResult:
        found = self._listed_threads()
        unlisted = self._query.ids("thread") - found.keys()
        found |= self._session.survivors("thread", unlisted, partial(self._zep.get, "thread"))
        return ReadResult(list(found.values()), self._own("thread", found.items()))

    def purge_threads(self) -> None:
        listed = self._listed_threads()
        unlisted = self._query.ids("thread") - listed.keys()
        left = self._session.each_survivor("thread", unlisted, partial(self._zep.get, "thread"))
        for key, row in itertools.chain(listed.items(), left):
            if self._is_own(row):
                self._zep.remove("thread", key)

    def graphs(self) -> ReadResult:
        """Read the user's own graph, and its clones."""
        users = [user for user in self._settled_users() if name_of(user) == self._subject]
        keys = {required(row, "graph_uuid") for row in users}
        keys |= {row["graph_uuid"] for row in self.threads().rows if row.get("graph_uuid")}
        # A graph's contents may be readable though the graph itself is not.
        self._query.known.update(ObjectId("graph", key) for key in keys)
        found = {key: row for key in self._query.ids("graph") if (row := self._zep.get("graph", key))}
        return ReadResult(list(found.values()), self._own("graph", found.items()))

    def purge_graphs(self) -> None:
        for each in self.graphs().objects:
            self._zep.remove(*each)

    def children(self, child: ChildKind) -> ReadResult:
        found, unlisted = self._listed_children(child)
        found |= self._session.survivors(child.kind, unlisted, partial(self._zep.get, child.kind))
        objects = [ObjectId(child.kind, key) for key in found]
        if child.kind == "episode":  # A message has its episode's UUID, so no thread need be read for its id.
            in_threads = (row for row in found.values() if row.get("thread_uuid"))
            objects += [CHILD_KINDS["messages"].object_id(e["thread_uuid"], e["uuid"]) for e in in_threads]
        return ReadResult(list(found.values()), objects)

    def purge_children(self, child: ChildKind) -> None:
        listed, unlisted = self._listed_children(child)
        left = self._session.each_survivor(child.kind, unlisted, partial(self._zep.get, child.kind))
        for key, _ in itertools.chain(listed.items(), left):
            self._zep.remove(child.kind, key)

    def hidden_episodes(self) -> ReadResult:
        """Read the episodes that a content policy keeps out of the listing. Its events name them."""
        graphs = self._parents("graph")
        flagged = {key for graph in graphs for key in self._zep.flagged_episodes(graph)}
        flagged |= self._query.ids("hidden_episode")
        flagged -= self._listed_children(CHILD_KINDS["episodes"])[0].keys()
        if flagged <= self._session.seen_gone("hidden_episode"):
            return ReadResult()
        get = partial(self._zep.get, "episode")
        if self._zep.project().get("include_policy_violating_episodes"):
            found = dict(self._session.each_survivor("hidden_episode", flagged, get))
            return ReadResult(list(found.values()), [ObjectId("episode", key) for key in found])
        # Zep does not say whether it hides them by id as well. The first that it does not give shows that.
        rows = list(itertools.takewhile(bool, map(get, sorted(flagged))))
        if len(rows) == len(flagged):
            return ReadResult(rows, [ObjectId("episode", key) for key in flagged])
        return ReadResult(rows, [ObjectId("hidden_episode", key) for key in flagged], Doubt.NO_READ_BACK)

    def purge_hidden_episodes(self) -> None:
        for each in self.hidden_episodes().objects:
            if each.kind == "episode":
                self._zep.remove(*each)

    def batch_items(self) -> ReadResult:
        """Read the subject's batch items that are waiting to be ingested."""
        self._settled_users()

        def is_theirs(item: Row) -> bool:
            named = (ObjectId(kind, item.get(f"{kind}_uuid", "")) for kind in ("user", "thread", "graph"))
            return not self._query.known.isdisjoint(named)

        return ReadResult([item for batch in self._zep.batches().holding(is_theirs) for item in batch.theirs])

    def _users(self) -> tuple[dict[str, Row], bool]:
        """Return the users by UUID, and whether a delete of one was still running before they were read."""
        self._zep.project()
        is_running = any(map(self._is_deleting, self._query.ids("user")))
        found = {user["uuid"]: user for user in self._zep.users_matching(self._subject)}
        for key in self._query.ids("user") - found.keys():
            if (user := self._zep.get("user", key)) and name_of(user) == self._subject:
                found[key] = user
        self._session.saw_user(gone=not found and not is_running)
        return found, is_running

    def _settled_users(self) -> Iterable[Row]:
        """Return the users. While their delete runs, a purge would only race it, and a read prove nothing."""
        found, is_running = self._users()
        if is_running and not self._query.is_inventory:
            raise OutOfTime
        return found.values()

    def _listed_threads(self) -> dict[str, Row]:
        return {row["uuid"]: row for user in self._parents("user") for row in self._zep.threads(user)}

    def _listed_children(self, child: ChildKind) -> tuple[dict[str, Row], set[str]]:
        """Return the rows that the parents list, and the remembered ids that they do not."""
        parents, listing = self._parents(child.parent), partial(self._zep.children, child)
        if child.parent == "thread" and self._session.user_gone:
            lists: Iterable[dict[str, Row]] = self._session.survivors("messages", parents, listing).values()
        else:
            lists = map(listing, sorted(parents))
        found = {key: row for each in lists for key, row in each.items()}
        remembered = self._query.ids(child.kind) if child.addressable else set()
        return found, {key for key in remembered if key.partition("/")[0] in parents} - found.keys()

    def _own(self, kind: str, found: Iterable[tuple[str, Row]]) -> list[ObjectId]:
        """Return the ids of the rows that no other user owns, which may be deleted."""
        return [ObjectId(kind, key) for key, row in found if self._is_own(row)]

    def _is_own(self, row: Row) -> bool:
        named = {user["uuid"] for user in self._users()[0].values() if name_of(user) == self._subject}
        return row.get("user_uuid") in named or self._zep.owner(row) in (None, self._subject)

    def _parents(self, kind: str) -> set[str]:
        """Return the remembered ids of a kind, present or gone, except any that another user now owns."""
        users = {user["uuid"]: user for user in self._settled_users()}
        return self._query.ids(kind) - set(self._other_users(kind, users))

    def _other_users(self, kind: str, users: dict[str, Row]) -> Iterator[str]:
        if kind == "thread":
            yield from (row["uuid"] for row in self.threads().rows if not self._is_own(row))
            return
        for key in self._query.ids(kind):
            row = users.get(key) or self._zep.get(kind, key)
            if row and not (name_of(row) == self._subject if kind == "user" else self._is_own(row)):
                yield key

"""`subject_fields`: rows that are filed under one user, and name another person in a further field."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from ..calls import Call, ObjectId
from ..copies import CopyClass, UnclaimedRow
from .scopes import texts_of

Row = Mapping[str, Any]
Rows = dict[str, Row]

SPEAKER = "actor_id"
"""The field in which Mem0 files a message's `name`."""
UNSURE_TURN = "unsure message"
"""The kind of a chat turn that a call may have saved, and another call as well."""
SCOPE = ("user_id", "agent_id", "app_id", "run_id")


def people_in(row: Row, fields: Collection[str]) -> set[str]:
    """Return the people whose a row is, besides its user's: those whom it names in one of these fields.

    The row is a memory as it is stored or as a read returns it, a version, a chat turn or a call's arguments.
    """
    holders = [row, metadata] if isinstance(metadata := row.get("metadata"), Mapping) else [row]
    values = [holder.get(field) for holder in holders for field in fields]
    if SPEAKER in fields and "content" in row:
        values.append(row.get("name"))
    return {person for value in values for person in texts_of(value)}


def messages_in(arguments: Row) -> list[Row]:
    messages = arguments.get("messages")
    listed = messages if isinstance(messages, list | tuple) else [messages]
    rows = ({"content": each} if isinstance(each, str) else each for each in listed)
    return [each for each in rows if isinstance(each, Mapping)]


def scope_of(row: Row) -> dict[str, str]:
    """Return the ids under which a row is filed, or a call's arguments would file it."""
    return {field: text for field in SCOPE for text in texts_of(row.get(field))}


def created_at(row: Row) -> datetime | None:
    try:
        time = datetime.fromisoformat(row["created_at"])
    except (KeyError, TypeError, ValueError):
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


class Fields(ABC):
    """How a store finds the rows that name a person outside `user_id`. Each read raises if it cannot."""

    not_covered: Sequence[str] = ()
    """What else may hold a person who has such rows."""
    calls_name_memories = False
    """The copies of a call can be found through the memories that it made."""

    def why_not(self, names: Collection[str]) -> str | None:
        """Return why this store cannot have these subject fields, with what to change."""
        return None

    @abstractmethod
    def arguments(self, call: Call) -> list[Row]:
        """Return each reading of a call's arguments, with its `messages` and `metadata`."""

    @abstractmethod
    def keeps_speakers(self, arguments: Row) -> bool:
        """Whether an add stores each message as it is, with its speaker. Otherwise a model infers."""

    def copies_of_call(self, arguments: Row, began: datetime, task: str | None) -> dict[ObjectId, Row]:
        """Return the rows in which the store has kept an add's messages, now that it has answered."""
        return {}

    @abstractmethod
    def at_risk(self, call: Call) -> dict[ObjectId, Row]:
        """Return the rows that a delete or an update is about to destroy."""

    @abstractmethod
    def naming(self, person: str, names: Collection[str], deadline: float) -> Rows:
        """Return the memories that name the person in one of these fields."""

    @abstractmethod
    def by_id(self, ids: Collection[str], deadline: float) -> Rows:
        """Return the memories that exist among these ids, with their text."""

    @abstractmethod
    def inferred_under(self, user: str | None, deadline: float) -> Rows:
        """Return the memories that a model has inferred under a user, or under none."""

    def spoken_by(self, person: str) -> set[str]:
        """Return the ids of the memories, live or gone, whose history has the person as its speaker."""
        return set()

    def last_texts(self, ids: Collection[str]) -> dict[str, str | None]:
        """Return the text that the history keeps of each of these deleted memories, if it can be erased."""
        return {}

    def turns_of(self, person: str) -> Rows:
        """Return the chat turns that bear the person's name."""
        return {}

    def turns_under(self, user: str | None) -> Rows:
        """Return the chat turns of a user's conversations, or of those without a user."""
        return {}

    def calls_by_id(self, objects: Collection[ObjectId]) -> dict[ObjectId, Row]:
        """Return each of these copies of calls with the ids that it is filed under, if those are known."""
        return {each: {} for each in objects}

    @abstractmethod
    def call_copies(self) -> CopyClass:
        """Return the class of the rows that keep a call's messages, for the objects in a query's `known`."""

    def unclaimed(self, person: str) -> list[UnclaimedRow]:
        """Return the rows with the person as their speaker that may as well be another collection's."""
        return []

    def speaks_elsewhere(self, person: str, own_ids: Collection[str]) -> bool:
        """Whether a row of another user's has the person as its speaker. One quick look, with no proof."""
        return False

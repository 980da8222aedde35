"""What a store is told of the restrictions, so that it can keep those rows from its own client."""

from collections.abc import Mapping
from typing import Any, Protocol


class Screen(Protocol):
    def hides_row(self, row_id: object, payload: Mapping[str, Any]) -> bool:
        """Whether this row is restricted, or is a restricted person's."""

    def hides_person(self, subject: str) -> bool:
        """Whether all of this person's data is restricted."""

    def hides_any_of(self, subject: str | None) -> bool:
        """Whether anything is restricted that is filed under this user, or under no user."""

    def hides_speaker(self, name: str) -> bool:
        """Whether a speaker's name is the id of someone who has any data restricted."""

    def hides_deleted(self, memory_id: str) -> bool:
        """Whether the history of a deleted memory is restricted. It raises if nobody knows whose it was."""

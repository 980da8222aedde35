"""A retention rule, the same from Python and from `[[retention]]`."""

from dataclasses import dataclass

from .state.declarations import tag_text
from .validation import require_name, require_number


@dataclass(frozen=True)
class RetentionRule:
    """Memories first written more than this long ago: in one store or all, with one tag or any."""

    older_than_days: float
    store: str | None = None
    tag: str | None = None

    def __post_init__(self) -> None:
        require_number("older_than_days", self.older_than_days, 36500)
        if self.store is not None:
            require_name("a store", self.store)
        if self.tag is not None:
            tag_text(self.tag)

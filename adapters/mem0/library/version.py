"""Which version of Mem0 is installed, whether it is tested, and how it differs from the newest.

A range counts as tested if CI runs its ends, and the source between them stores and deletes alike. Any other
version is taken to read ids as its neighbours do, and nothing else is assumed of it.
"""

import inspect
import re
import sys
from dataclasses import dataclass
from typing import Any

from .overrides import mem0s_class

_TESTED = re.compile(r"0\.1\.118|1\.0\.([0-9]|1[01])|2\.0\.(1?[0-9]|20)|2\.1\.0|2\.2\.[01]")
_NUMBER = re.compile(r"([0-9]+)\.([0-9]+)\.?([0-9]*)")
_NEWEST = (sys.maxsize, 0, 0)


@dataclass(frozen=True)
class Version:
    name: str
    is_tested: bool
    is_before_2: bool
    """It stores ids as they are given, has no chat turns or entities, and may have a graph store."""
    escapes_scopes: bool
    has_tested_backends: bool
    """Its vector stores have the source on which each backend's description is tested, or a later one."""
    deletes_every_page: bool
    """`delete_all` is known to delete all of a user's memories, and nobody else's."""
    delete_all_resets: bool
    """`delete_all` ends by emptying the whole collection."""

    @classmethod
    def of(cls, client: Any) -> "Version":
        name = str(getattr(sys.modules["mem0"], "__version__", "unknown"))
        number = (
            tuple(int(each or 0) for each in match.groups()) if (match := _NUMBER.match(name)) else _NEWEST
        )
        is_tested = bool(_TESTED.fullmatch(name))
        return cls(
            name,
            is_tested,
            is_before_2=number < (2, 0, 0),
            escapes_scopes=number >= (2, 0, 18),
            has_tested_backends=number >= (2, 0, 16),
            deletes_every_page=is_tested and number >= (2, 0, 15),
            delete_all_resets=_calls_reset(client),
        )

    def as_stored(self, subject: str) -> str:
        return subject if self.is_before_2 else subject.strip()


def _calls_reset(client: Any) -> bool:
    """Whether Mem0's own `delete_all` names a `reset`, as that of `Memory` does up to 1.0.5."""
    try:
        return "reset" in inspect.unwrap(mem0s_class(client).delete_all).__code__.co_names
    except AttributeError:
        return False

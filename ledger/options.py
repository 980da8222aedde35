"""How to open a ledger. This is the only module of the ledger that reads the environment."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .keys.keyring import KEY_VARIABLES


@dataclass(frozen=True)
class LedgerOptions:
    default_location: str | None = field(default=None, repr=False)
    """The folder or URL to open when the caller names none. It may hold a password."""
    journal: Path | None = None
    """This host's path to the journal, in place of the path that the log records."""
    expected_key: str = ""
    """A verifier key. If it is given, no ledger is made, and a ledger that never had this key is refused."""
    keys: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The supplied keys or their files' paths, under the names in `KEY_VARIABLES`."""
    state_home: str = ""

    @property
    def state_folder(self) -> Path:
        """Where this host keeps what it must know of a ledger on a server while that is down."""
        return Path(self.state_home or os.path.expanduser("~/.local/state"), "quietus")

    @classmethod
    def from_environment(cls, variables: Mapping[str, str] = os.environ) -> "LedgerOptions":
        journal = variables.get("QUIETUS_JOURNAL")
        return cls(
            variables.get("QUIETUS_LEDGER") or None,
            Path(journal).absolute() if journal else None,
            variables.get("QUIETUS_EXPECT_KEY", "").strip(),
            {name: variables[name] for name in KEY_VARIABLES if name in variables},
            variables.get("XDG_STATE_HOME", ""),
        )

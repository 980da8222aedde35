"""A ledger that is opened once it answers, for callers whose reads must go on while it is down.

Only an outage is put off. A wrong key, or a ledger that is lost, raises as soon as it is seen.
"""

from .errors import LedgerDownError
from .ledger import Ledger
from .location import Location, resolve
from .options import LedgerOptions
from .outage import Probe

_FIRST_SECONDS, _WRITE_SECONDS, _BRIEF_SECONDS, _RETRY_SECONDS = 2.0, 5.0, 0.5, 1.0

_probes: dict[object, Probe[Ledger]] = {}


class LazyLedger:
    def __init__(self, location: Location | Ledger | None) -> None:
        """Read the environment and the working directory now, since they may change before the opening."""
        self._options = LedgerOptions.from_environment()
        self._given = location if isinstance(location, Ledger) else None
        self.location = (
            location.location
            if isinstance(location, Ledger)
            else resolve(location or self._options.default_location)
        )
        self.is_named = bool(location or self._options.default_location)
        """False for the folder that is used when nobody has chosen one."""
        self._probe = _probes.setdefault(self.location, Probe(self.location))

    def if_up(self) -> Ledger | None:
        """Return the ledger if it answers promptly. Once an outage is known, nobody waits at all."""
        is_open = self._given or Ledger.is_shared(self.location)
        try:
            return self._open(0 if self._probe.failing else _BRIEF_SECONDS if is_open else _FIRST_SECONDS)
        except LedgerDownError:
            return None

    def open(self) -> Ledger:
        """Return the ledger, or raise within a few seconds."""
        return self._open(_RETRY_SECONDS if self._probe.failing else _WRITE_SECONDS)

    def _open(self, patience: float) -> Ledger:
        self._probe.ask(self._reach, patience)
        return self._ledger()  # The question may have been another caller's, with other options.

    def _ledger(self) -> Ledger:
        return Ledger.shared(self._given or self.location, self._options)

    def _reach(self) -> Ledger:
        is_new = not (self._given or Ledger.is_shared(self.location))
        ledger = self._ledger()
        ledger.require_answer(with_lock=is_new)
        return ledger

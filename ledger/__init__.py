"""The signed log, its keys and its proofs. It knows no vendor.

Each part imports only the parts below it:

- `admin`, `early_view`: backup, key rotation and migration; reading before the write lock.
- `ledger`: `Ledger`, which opens, reads and commits.
- `commit`: batching, signing and the journal.
- `verify`: checking a whole ledger.
- `transaction`, `backends`: the log's queries; SQLite and PostgreSQL.
- `vault`, `options`, `address`: sealed data about subjects; how to open a ledger; comparing locations.
- `keys`, `location`: the ledger's own keys; its folder or URL.
- `tlog`: the formats of transparency logs.
- `lazy`, `outage`: opening a ledger once it answers; asking whether it does.
- `errors`, `files`, `schema`: exceptions, durable writes and the tables.

A name that is imported `as` itself is for the other folders. Users get it from `quietus.wrap`.
"""

from .errors import LedgerUnavailableError as LedgerUnavailableError
from .errors import NotGenuineError as NotGenuineError
from .errors import QuietusError as QuietusError
from .ledger import Ledger

__all__ = ["Ledger"]

"""What each store's calls mean, where the store keeps copies, and how to delete and read them.

An adapter reports what it saw. It never gives a verdict, and knows nothing of the ledger.

- `store`, `calls`, `copies`, `own_copies`, `queue`, `sealing`: the interface that governance uses.
- `rights`: what the requests beside a whole erasure add to that interface.
- `methods`, `http`: the bases for stores in this process, and for stores behind a URL.
- `mem0`, `zep`, `described`: the vendors' stores, and any client that an `Adapter` describes.
- `inference`: choosing the adapter for a client.
- `answers`, `rows`, `contents`: parsing and splitting a store's answer, and reading rows for comparison.
- `internals`: refusing a library whose private parts have changed.
- `loop`, `locality`: calling asynchronous clients, and recognising local addresses.

Users import `Adapter` and `Copy` from `quietus.wrap`.
"""

from .described import Adapter as Adapter
from .described import Copy as Copy

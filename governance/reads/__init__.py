"""The read log: who read a person's data, and when the log may have missed a read.

- `tap`: a store set's way into the log. It is all that runs on a read's path.
- `recorder`: one process's buffer for one store, and the thread that commits it.
- `batches`: sealing a batch, anchoring it in the log, and opening it again.
- `sessions`, `markers`: which processes read a store, so that an untidy end becomes a gap.
- `expiry`: deleting the records whose period has ended.
- `answer`, `gaps`: one person's reads, and the times for which that list may be incomplete.
"""

from .answer import Read as Read
from .answer import Reads as Reads
from .answer import reads_of as reads_of
from .answer import record_report as record_report
from .batches import record_own_read as record_own_read
from .expiry import expire_reads as expire_reads
from .gaps import Gap as Gap
from .tap import DEFAULT_DAYS as DEFAULT_DAYS
from .tap import attach_read_log as attach_read_log
from .tap import days_to_keep as days_to_keep
from .tap import logs_reads as logs_reads

"""Version 4 of the report: version 3, and the requests that are neither a person's erasure nor access.

It is frozen. If the log has no entry of those features, the report is that of an earlier version, byte for
byte, and says so.

- `report`: which entry goes where, and what needs attention.
- `sections`: the new tables, each with its source and its limit.
"""

from .report import Report as Report

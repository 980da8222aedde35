"""Version 4 of the report, in which every new bundle is written. It is frozen.

- `report`: which entry goes where, and what needs attention.
- `sections`: the tables of other requests and of reads, each with its source and its limit.
- `principals`: the limits of tokens, approvals, and what was done alone.
- `read_log`: the batches of reads, and the producer's word on their records.
- `simulations`, `set_apart`: what is simulated, and the section that it moves to.
"""

from .report import Report as Report

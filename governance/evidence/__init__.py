"""The auditor's bundle: every leaf of the log, and a report that anyone can derive from the leaves again.

- `writing`, `checking`: making a bundle, and verifying one.
- `replay`: deriving the report from the leaves, for both.
- `read_check`: the producer's check of the sealed records of reads.
- `manifest`, `period`: the signed list of files, and the days that the report covers.
- `v1`, `v2`, `v3`, `v4`: the versions of the report, which are frozen.
"""

from ..state.declarations import simulation_key
from .checking import verify_evidence
from .manifest import Evidence
from .writing import write_evidence

__all__ = ["Evidence", "simulation_key", "verify_evidence", "write_evidence"]

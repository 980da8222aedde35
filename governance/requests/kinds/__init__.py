"""How each kind of request is answered. Every function here runs under the desk's lease.

- `erasure`: a person's or a scope's, and the review for which one may wait.
- `documents`: an access export, and the record of reads.
- `restriction`: placing one.
- `memories`: a correction, and the erasure of chosen memories.
- `mentions`: the scan, and the review.
- `receipts`: which of the log's receipts answer a request, and what they make of it.
"""

"""What the log says is true now.

- `subject_log`: what was written for a subject, what is live, what may still land, and where.
- `fence` refuses an erased subject's writes. `holds` refuse deletes.
- `declarations` and `kept_content`: what callers said about their writes, and the writes' bodies.
- `request_links`: the ways from a subject to the requests that name them.
- `lease`: which process has a job.
- `rebuilds` hold back a store's writes. `scrubs`: whose deleted rows a scrub has reached.
- `conversions` hold back a few subjects' writes. `seals`: what a receipt says of sealing.
"""

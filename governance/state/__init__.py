"""What the log says is true now.

- `subject_log`: what was written for a subject, what is live, what may still land, and where.
- `fence` refuses an erased subject's writes. `holds` refuse deletes.
- `declarations` and `kept_content`: what callers said about their writes, and the writes' bodies.
- `request_links`: the ways from a subject to the requests that name them.
- `lease`: which process has a job.
- `restrictions`, `corrections`: what is restricted, and which corrections have no receipt yet.
- `scopes`, `members`, `ties`: a write's scopes, a scope's people, and a person's rows under other users.
- `storage`: a store's rebuilds, scrubs, seals and conversions.
"""

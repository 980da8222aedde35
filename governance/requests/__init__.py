"""The request desk: data subject requests, from their receipt to their certificates.

`desk` is `governor.requests`. `intake` reads lists, `register` keeps each request (`model`) in the
ledger, `processing` answers one, `resolver` turns an email into ids, and `output` fills a folder.
`kinds` has what each kind of request does. `rechecked` closes a request once a later look has verified
its erasure.

For the person, `certificates` makes a receipt's page, `exports` hands over an export or a
`reads_report`, and `archive` zips the same `papers` as the folder has.
"""

"""Restriction: keeping a person's data, and stopping its use. The gate refuses the writes.

- `orders`: placing, lifting and listing restrictions.
- `watch`: what this process knows of them, without asking the ledger for each read.
- `read_path`, `http_read`: the one way that an application's read takes. It also feeds the read log.
- `screen`: which rows of an answer are restricted.
"""

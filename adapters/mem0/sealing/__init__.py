"""Keeping a person's words from the Mem0 library's stores, under a key that their erasure destroys.

- `cipher`, `rows`: the sealed format, of a value and of a row.
- `parts`, `searches`: the proxies on the client's vector stores and history.
- `store`, `older_history`: what governance asks for, such as converting older rows.
"""

"""`seal` and `unseal`: converting the rows that a store already has, while its application runs.

- `procedure`: one store's conversion, and its report. `batches`: a few subjects' rows at a time.
"""

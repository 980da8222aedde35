"""The erasure. Read it in this order:

- `procedure`: the steps. `scope`: how an erasure, a recheck and the others differ.
- `run`, `store_run`, `reading`, `drain`, `accounting`, `instances`, `lineage`: the steps' work, which
  gathers `observations`.
- `verdict`: the one decision, from those observations alone. `reasons`: its sentences.
- `signing`: the receipt.

`preview`, `recheck`, `replicas`, `memories`, `idempotency` and `remedies` are built on these.
"""

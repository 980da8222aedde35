"""What needs a person's attention, and the next step for a receipt that is not verified.

- `concerns`: the list. `health`: failing stores and jobs, and a damaged ledger.
- `outstanding`: the open receipts and requests. `runs`: when the jobs and the anchors last ran.
- `sequels`: what followed a receipt, and whether that put it right. `again`: repeating its erasure.
- `second_looks`: rechecks, alone or in a batch.
- `vendor_request`: asking a store's vendor to delete what its API cannot.
"""

"""The formats of transparency logs. These modules do no I/O.

- `entry`: a log entry.
- `tree`: the Merkle tree and its proofs.
- `note`: signed notes and verifier keys.
- `checkpoint`: a signed size and root hash.
- `proof`: an entry with the proof that the log holds it.
- `chain`: the succession of signing keys.
"""

"""The ledger's own keys.

- `key_set`: the keys that this process holds, and which are in use.
- `keyring`: key files and supplied keys.
- `crypto`: sealing, commitments and keyed references.
"""

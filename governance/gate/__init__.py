"""The one write path. Every door calls `intents.admit`, then a `send` of the `write.Write`.

`outcomes` records how a write ended, `queued` follows one that the store has queued, and `late_writes`
handles one that ends after an erasure stopped waiting for it.
"""

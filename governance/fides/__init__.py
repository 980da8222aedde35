"""Fides, the privacy platform, halts an erasure until Quietus has verified its own part.

- `intake`: what a call of Fides's webhook asks for.
- `halts`: which of Fides's requests wait, their reply tokens, and an officer's word that one may go on.
- `resuming`: telling Fides to go on.
"""

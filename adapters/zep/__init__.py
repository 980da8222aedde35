"""Zep's three APIs, and its Graphiti engine.

- `community`, `cloud3`, `cloud4`: one adapter for each API.
- `graphiti`: the engine, in this process.
- `cloud`: choosing between Cloud 3 and Cloud 4.
- `sdk`: what Zep's generated SDKs have in common.
"""

"""The stores under governance, and the processes that use them.

- `governed`, `store_set`, `opening`: one store; all that share a ledger; waiting out that ledger's outage.
- `person`: a person as those stores name them. `probes`: proving that a store's queue has passed.
- `feed_index`: the index that an adapter keeps of a list with no filter.
- `presence`, `process_copy`, `ephemeral`: an instance's users; a fork's copy; copies that die at exit.
- `sealing`, `seal_keys`, `key_cache`: opening a sealed store; its client's keys; those that are in memory.
- `older_writers`: processes of a release that knows neither rebuilds nor seals.
- `roster`: listing and retiring instances. `handles`: whether a client has been reopened since a rebuild.
"""

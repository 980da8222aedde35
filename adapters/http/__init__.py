"""Stores that are reached over HTTP. One route table governs them, in the sidecar and under an SDK alike.

- `store`, `generic`: the base class, and the `http` kind of store.
- `routes`, `messages`: classifying a request, and parsing it in every way that a server might.
- `json_limits`: measuring JSON before it is parsed.
- `api`, `own_clients`: Quietus's own calls to a store, and their connections.
- `retries`, `pacing`, `retry_after`: keeping those calls within the store's rate limit.
- `sdk`, `connections`: finding and copying the httpx client inside a vendor's SDK.
"""

"""Graphiti, Zep's open-source engine.

- `store` is the adapter.
- `graph` queries one graph, and `databases` and `falkordb` say which graphs and logs each database has.
- `episodes` erases one episode, and `derived` works out what came from it.
"""

"""Graphiti, Zep's open-source engine: `graph` queries its database, and `store` is the adapter."""

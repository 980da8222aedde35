"""The Mem0 Platform: `routes` classifies its calls, `reads` reads its copies, and `store` is the adapter."""

"""Zep Community Edition: `routes` classifies its calls, `reads` reads its copies, `store` is the adapter."""

"""Zep Cloud 4: `routes` classifies its calls, `reads` reads its copies, and `store` is the adapter."""

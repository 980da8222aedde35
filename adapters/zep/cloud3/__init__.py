"""Zep Cloud 3: `routes` classifies its calls, `reads` reads its copies, and `store` is the adapter."""

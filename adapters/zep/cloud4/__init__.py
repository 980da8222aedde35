"""Zep Cloud 4. `routes` classifies its calls, and `store` is the adapter.

`reads` reads a subject's copies and `episodes` an episode's, both through `calls`.
"""

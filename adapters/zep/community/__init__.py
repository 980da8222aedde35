"""Zep Community Edition: `routes` classifies its calls, `reads` reads its copies, `queue` probes its
queue, and `store` is the adapter.
"""

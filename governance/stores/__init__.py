"""The stores under governance: one store (`governed`), all that share a ledger (`store_set`), and a
person as those stores name them (`person`).
"""

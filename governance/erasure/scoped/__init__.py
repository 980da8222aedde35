"""What the one procedure does differently for a session, an agent, an app or an organisation.

Such a scope stands in the log as a person does, under a reference of its own kind. Its rows belong to
people too, so their holds stop its erasure, and their logs record its delete.
"""

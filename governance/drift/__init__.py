"""Changes made without Quietus: a `baseline` of the stores, the `expectation` that follows from the log,
and the `comparison` of the two.
"""

"""Having a store rewrite the storage in which deleted rows linger.

- `procedure`: one store's scrub, and its report. `backlog`: the erasures that wait for it, and their holds.
- `rebuild`: keeping writers out of a scrub that copies the live rows. `rechecks`: what follows one.
"""

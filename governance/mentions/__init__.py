"""Finding a person in other subjects' data, and the one review by which such data is changed.

- `terms`: what counts as naming the person.
- `scan`, `by_subject`: one pass over a store, for any number of people.
- `hits`: from the rows that were found to what a reviewer is shown.
- `review`: the procedure. It takes any way of finding hits.
- `changes`: carrying out one decision.
- `signing`: the verdict and the receipt.
- `reasons`: why hits were kept.
"""

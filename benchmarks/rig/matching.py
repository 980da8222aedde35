"""Matching one person's stored vectors to a list of candidate sentences, without their key.

Each function returns a candidate's index for each stored vector. All vectors have a length of 1.
"""

import numpy as np

_ROUNDING = 1e-6
_TRIES, _WITNESSES = 20, 8


def directly(stored, candidates):
    return (stored @ candidates.T).argmax(axis=1)


def by_known_pairs(stored, candidates, known_stored, known_clear):
    """Choose the candidate whose similarities to the known sentences are most like the stored vector's."""
    seen, expected = stored @ known_stored.T, candidates @ known_clear.T
    return ((expected**2).sum(axis=1) - 2 * seen @ expected.T).argmin(axis=1)


def by_own_similarities(stored, candidates, similarities):
    """Find two candidates that are exactly as alike as two stored vectors, and go on from those.

    `similarities` has every two candidates'. A guess stands if it explains other stored vectors too.
    """
    own = stored @ stored.T
    closest = np.argsort(-np.triu(own, 1), axis=None)[:_TRIES]
    for one, two in zip(*np.unravel_index(closest, own.shape), strict=True):
        is_alike = (similarities > own[one, two] - _ROUNDING) & (similarities < own[one, two] + _ROUNDING)
        for first, second in np.argwhere(is_alike):
            fits = abs(own[one, :, None] - similarities[first]) < _ROUNDING
            fits &= abs(own[two, :, None] - similarities[second]) < _ROUNDING
            rows, guesses = np.nonzero(fits)
            if len(set(rows)) >= _WITNESSES:
                return by_known_pairs(stored, candidates, stored[rows], candidates[guesses])
    return directly(stored, candidates)

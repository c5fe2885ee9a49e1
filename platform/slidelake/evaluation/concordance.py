"""The share of pairs that a score puts in the right order, which is both the AUC and the c-index.

Each case has a weight in each of B resamples, and all of them are counted at once, in B S log S steps.
"""

import numpy as np

from slidelake.arrays import Floats, Ints


def concordance(order: Ints, scores: Floats, leads: Floats, weights: Floats) -> Floats:
    """[B]: over the pairs (i, j) with order i below order j, the share with score i above score j; a tie is half.

    `weights` is [S, B], and a pair counts leads i x weight i x weight j. NaN where there is no pair.
    """
    ranks = np.unique(scores, return_inverse=True)[1]
    span = len(ranks) + 1
    wins, pairs = np.zeros((2, weights.shape[1]))
    # Each pair is met once: at the highest bit in which its orders differ.
    for bit in range(int(order.max(initial=0)).bit_length()):
        is_later = (order >> bit) & 1 == 1
        starts = (order >> (bit + 1)).astype(np.int64) * span
        keys = starts + ranks
        first, later = np.flatnonzero(~is_later & (leads > 0)), np.flatnonzero(is_later)
        later = later[np.argsort(keys[later])]
        below = np.zeros((len(later) + 1, weights.shape[1]), weights.dtype)
        np.cumsum(weights[later], axis=0, out=below[1:])
        bounds = (starts[first], keys[first], keys[first] + 1, starts[first] + span)
        start, tied, beyond, end = (below[np.searchsorted(keys[later], bound)] for bound in bounds)
        wins += leads[first] @ (weights[first] * ((tied + beyond) / 2 - start))
        pairs += leads[first] @ (weights[first] * (end - start))
    return ratio(wins, pairs)


def ratio(above: Floats, below: Floats) -> Floats:
    """NaN where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.nan)


def known_mean(values: Floats) -> Floats:
    """The mean along the first axis of what is not NaN."""
    return ratio(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))

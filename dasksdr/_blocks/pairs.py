"""Count the pairs of rows that a risk score puts in the right order.

A pair is comparable if one row has its event before the other's time, or at that time if the other
is censored. It is concordant if that row has the higher risk, and counts a half if they are equal.
"""

import numpy as np

from .jit import In1, Integers, Out1, kernel


def exact_pairs(
    time: np.ndarray, event: np.ndarray, risk: np.ndarray, weight: np.ndarray
) -> tuple[float, float]:
    """The concordant and the comparable pairs, each with the product of its rows' weights."""
    order = np.lexsort((event, -time))  # the latest first, and censored before events
    levels, rank = np.unique(risk[order], return_inverse=True)
    counts = np.zeros(2)
    _count(time[order], event[order], rank, weight[order], np.zeros(len(levels) + 1), counts)
    return counts[0], counts[1]


def binned_pairs(table: np.ndarray, tied: np.ndarray) -> tuple[float, float]:
    """The same from the weights in bins (censored or not, time, risk), given which times are tied.

    The order within a bin is unknown, so such pairs count as ordered at random.
    """
    censored, events = table
    both = censored + events
    later = both[::-1].cumsum(axis=0)[::-1] - both
    later += np.where(tied[:, None], censored, both / 2)
    lower = later.cumsum(axis=1) - later / 2
    return float(np.vdot(events, lower)), float(events.sum(axis=1) @ later.sum(axis=1))


@kernel
def _count(time: In1, event: In1, rank: Integers, weight: In1, tree: Out1, counts: Out1) -> None:
    """`tree` is Fenwick's, of the weight by rank of the rows that outlive the current one."""
    added, total = 0, 0.0
    for i in range(len(time)):
        if event[i] == 0:
            continue
        while added < i and (time[added] > time[i] or event[added] == 0):
            node = rank[added] + 1
            while node < len(tree):
                tree[node] += weight[added]
                node += node & -node
            total += weight[added]
            added += 1
        for end in range(rank[i], rank[i] + 2):  # without the equal risks, and with them
            node = end
            while node > 0:
                counts[0] += weight[i] * tree[node] / 2
                node -= node & -node
        counts[1] += weight[i] * total

"""Scores with 95% intervals, by the bootstrap over images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 1000


@dataclass(frozen=True)
class Score:
    metric: str
    value: float
    low: float
    high: float


def ratio_score(metric: str, hits: NDArray[np.number], totals: NDArray[np.number]) -> Score:
    """Sums `hits` and `totals` over images, divides, and averages over the columns that occur.

    Both are [images] or [images, columns]. A recall has one column, and mIoU one per class.
    """
    images = len(hits)
    hit_columns = hits.reshape(images, -1).astype(np.float64)
    total_columns = totals.reshape(images, -1).astype(np.float64)

    def statistic(draws: NDArray[np.number]) -> float:
        hit, total = draws @ hit_columns, draws @ total_columns
        return float(np.mean(hit[total > 0] / total[total > 0]))

    rng = np.random.default_rng(0)
    resampled = [
        statistic(np.bincount(rng.integers(images, size=images), minlength=images))
        for _ in range(_RESAMPLES)
    ]
    value = statistic(np.ones(images))
    low, high = np.quantile(resampled, [0.025, 0.975])
    # A resample that misses a rare class can put both quantiles on one side of the value.
    return Score(metric, value, min(float(low), value), max(float(high), value))

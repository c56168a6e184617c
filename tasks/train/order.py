"""The order in which an epoch visits the dataset's rows.

The dataset is sorted by image id, a hash, so each row group is already a random sample of the
data, however its source was sorted. An epoch shuffles the groups and then the rows within each
window of a few groups. Memory holds one window, and the order depends on nothing but the seed,
the epoch and the dataset.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from infra.table_files import Row

GROUPS_PER_WINDOW = 32
_ROWS_PER_CONVERSION = 256  # rows are many times larger as Python objects


def shuffled_rows(dataset: Path, columns: list[str], seed: int, epoch: int) -> Iterator[Row]:
    rng = np.random.default_rng([seed, epoch])
    with pq.ParquetFile(dataset, page_checksum_verification=True) as file:
        groups = rng.permutation(file.num_row_groups).tolist()
        for first in range(0, len(groups), GROUPS_PER_WINDOW):
            window = file.read_row_groups(groups[first : first + GROUPS_PER_WINDOW], columns)
            shuffled = window.take(rng.permutation(len(window)))
            for batch in shuffled.to_batches(_ROWS_PER_CONVERSION):
                yield from batch.to_pylist()

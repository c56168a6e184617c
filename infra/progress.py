"""Progress with an ETA: a bar on a terminal, and a log line now and then everywhere."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

log = logging.getLogger("prismclip")
progress_log = log.getChild("progress")
"""Repeats the bar for readers that cannot see it: log files and the Prefect UI."""

_LOG_SECONDS = 15
_FORMAT = "{desc}: {n_fmt}/{total_fmt} {unit}, {elapsed} so far, ETA {remaining}"


def tracked(
    items: Iterable[Item],
    label: str,
    total: int,
    unit: str,
    size: Callable[[Item], int] = lambda item: 1,
) -> Iterator[Item]:
    """Yields the items. Each counts as `size` units done when it arrives."""
    done = 0
    started = logged = time.monotonic()
    # smoothing=0 averages over the whole job, because batched work arrives in bursts.
    with tqdm(
        desc=label, total=total, unit=f" {unit}", disable=None, delay=1, leave=False, smoothing=0
    ) as bar:
        for item in items:
            done += size(item)
            bar.update(size(item))
            yield item
            if (now := time.monotonic()) - logged >= _LOG_SECONDS:
                logged = now
                progress_log.info(
                    tqdm.format_meter(
                        done, total, now - started, prefix=label, unit=unit, bar_format=_FORMAT
                    )
                )

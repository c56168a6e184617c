"""Work on several cores for pure Python, which threads cannot share."""

import gc
import os
import shutil
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from functools import cache, partial
from itertools import chain, cycle, islice
from pathlib import Path
from typing import TypeVar

from infra.parallel import available_cores
from infra.parcels import Parcel
from schemas.errors import RunError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_PROCESSES = 3  # each takes 0.6 GB with the tokenizer, and a stage should stay under 4
_FEW_ITEMS = 3  # they are done before a process has started


def process_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None
) -> Iterator[Result]:
    """`map`, in order, reading only a few items ahead. The processes take seconds to start.

    `function` travels by pickle, so it is no lambda or closure.
    """
    workers, remaining = workers or min(available_cores(), _MAX_PROCESSES), iter(items)
    first = list(islice(remaining, _FEW_ITEMS + 1))
    if workers == 1 or len(first) <= _FEW_ITEMS:
        yield from map(function, chain(first, remaining))
        return

    # Unlike multiprocessing, it neither forks our threads nor runs the user's script again.
    from loky import ProcessPoolExecutor

    folder = Path(tempfile.mkdtemp(prefix="prismclip-"))
    follow = partial(_follow, os.getpid(), folder, gc.get_threshold())
    pool = ProcessPoolExecutor(workers, initializer=follow, env={"PYTHONSAFEPATH": "1"})
    files = cycle(folder / str(number) for number in range(workers + 1))
    running: deque[Future[Parcel]] = deque()
    try:
        call = partial(_call, Parcel.of(function, folder / "function"))
        for item in chain(first, remaining):
            running.append(pool.submit(call, item, next(files)))
            if len(running) > workers:
                yield running.popleft().result().open()
        while running:
            yield running.popleft().result().open()
    except BrokenExecutor as error:
        raise RunError(
            "a worker process died, perhaps for lack of memory: run again with fewer `workers`"
        ) from error
    finally:
        pool.shutdown(kill_workers=True)
        shutil.rmtree(folder, ignore_errors=True)


def _call(function: Parcel, item: object, file: Path) -> Parcel:
    return Parcel.of(_open_once(function)(item), file)


@cache
def _open_once(parcel: Parcel) -> Callable[[object], object]:
    function = parcel.open()
    gc.freeze()  # without psutil, loky has every imported object visited each second
    return function


def _follow(parent: int, folder: Path, gc_threshold: tuple[int, int, int]) -> None:
    """Leaves Ctrl-C to the parent, and ends with it even after SIGKILL."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    gc.set_threshold(*gc_threshold)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()

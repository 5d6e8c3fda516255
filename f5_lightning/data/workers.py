"""A parallel map over clips, using all cores."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from typing import Any

from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from f5_lightning.acceleration.devices import count_cores

ITEMS_PER_TASK = 32
MIN_ITEMS_PER_WORKER = 128


def get_start_method(workers: int) -> str | None:
    """Return the `DataLoader` start method. A fork server reimports torch per worker and exits on the job's SIGTERM."""
    return "fork" if workers and sys.platform == "linux" else None


def map_in_workers[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], count: int, title: str, workers: int | None
) -> Iterator[Result]:
    """Apply `function` to the `count` `items` and yield the results in order, with a progress bar."""
    workers = min(workers or count_cores(), count // MIN_ITEMS_PER_WORKER)
    if workers == 1:
        workers = 0
    # DataLoader is a torch-compatible process pool: one thread per worker, and no orphan processes after a kill.
    loader = DataLoader(
        _Tasks(function),
        batch_size=None,
        sampler=batched(items, ITEMS_PER_TASK),
        num_workers=workers,
        multiprocessing_context=get_start_method(workers),
        collate_fn=list,
    )
    results = (result for task in loader for result in task)
    return iter(tqdm(results, title, count, unit="clip", delay=2, disable=None))


class _Tasks(Dataset[list[Any]]):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __getitem__(self, items: tuple[Any, ...]) -> list[Any]:
        return [self._function(item) for item in items]

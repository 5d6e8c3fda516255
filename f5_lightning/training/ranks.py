"""Communication between the ranks of one run."""

from collections.abc import Callable

from lightning import Trainer
from torch import distributed

from f5_lightning.locks import wait_log
from f5_lightning.training.lightning_internals import get_log_interval

MAX_SYNC_INTERVAL_STEPS = 10


def should_synchronize_ranks(trainer: Trainer) -> bool:
    """Whether to reduce the stop decision at this step. On GPUs that synchronizes, so it follows the log interval."""
    if trainer.world_size == 1 or trainer.strategy.root_device.type == "cpu":
        return True
    return trainer.global_step % min(get_log_interval(trainer), MAX_SYNC_INTERVAL_STEPS) == 0


def gather_objects[Value](value: Value) -> list[Value]:
    """Every rank's `value`, in rank order. All ranks must call this together."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return [value]
    values = [value] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def run_on_first_rank[Result](trainer: Trainer, task: Callable[[Callable[[], None]], Result], action: str) -> Result:
    """Run `task` on rank 0 and return its result on every rank. All ranks must call this together.

    `task` receives a heartbeat function. Each call completes the broadcast that the other ranks are blocked in, so the
    process group's timeout limits only the interval between two calls. They log "Waiting for rank 0 to `action`".
    """

    def broadcast_results(results: list[Result]) -> list[Result]:
        return trainer.strategy.broadcast(results)

    def send_heartbeat() -> None:
        broadcast_results([])

    results = broadcast_results([task(send_heartbeat)] if trainer.is_global_zero else [])
    if not results:
        wait_log.info("Waiting for rank 0 to %s.", action)
    while not results:
        results = broadcast_results([])
    return results[0]

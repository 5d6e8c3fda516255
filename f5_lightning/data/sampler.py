"""Which batches each rank reads."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from torch.utils.data import DistributedSampler

from f5_lightning.data.buckets import Buckets


class BatchPlan(NamedTuple):
    position: int
    """The global batch index across all ranks. It seeds all randomness in the step."""
    indices: list[int]


# Both samplers derive from DistributedSampler, because Lightning wraps any other kind and shards it a second time.
class TrainingStream(DistributedSampler[BatchPlan]):
    """An infinite stream of epochs from position `start`, distributed round-robin across the ranks.

    No rank exhausts its data early, no batch is dropped, and one integer is the entire resume state.
    """

    def __init__(self, buckets: Buckets, seed: int, start: int, rank: int, world_size: int) -> None:
        self.buckets = buckets
        self.seed = seed
        self.start = start
        self.rank = rank
        self.num_replicas = world_size

    def __iter__(self) -> Iterator[BatchPlan]:
        planned_epoch = -1
        for position in count(self.start + self.rank, self.num_replicas):
            epoch, offset = divmod(position, len(self.buckets))
            if epoch != planned_epoch:
                planned_epoch = epoch
                batches = self.buckets.build_epoch(self.seed, epoch)
            yield BatchPlan(position, batches[offset].tolist())

    def __len__(self) -> int:
        raise TypeError("the training stream is infinite and has no length")


class ValidationShard(DistributedSampler[BatchPlan]):
    """This rank's shard of a fixed batch list, padded with empty batches to keep the ranks synchronized."""

    def __init__(self, buckets: Buckets, rank: int, world_size: int) -> None:
        plans = [BatchPlan(position, batch.tolist()) for position, batch in enumerate(buckets.build_epoch(0, 0))]
        plans += [BatchPlan(0, [])] * (-len(plans) % world_size)
        self.plans = plans[rank::world_size]

    def __iter__(self) -> Iterator[BatchPlan]:
        return iter(self.plans)

    def __len__(self) -> int:
        return len(self.plans)

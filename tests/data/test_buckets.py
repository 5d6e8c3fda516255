from itertools import islice

import numpy as np
import pytest

from f5_lightning.data.buckets import Buckets
from f5_lightning.data.sampler import TrainingStream, ValidationShard

RNG = np.random.default_rng(0)
CORPORA = {
    "audiobooks": RNG.lognormal(6, 0.7, 20_000).clip(30, 2800),
    "one hour": RNG.uniform(90, 1400, 450),
    "a handful": RNG.uniform(30, 2800, 7),
    "many short and a few long": np.array([94] * 500 + [2719] * 3),
    "one clip": np.array([100]),
}


@pytest.mark.parametrize("budget", [2800, 9600, 38_400])
@pytest.mark.parametrize("lengths", CORPORA.values(), ids=CORPORA)
def test_an_epoch_has_each_clip_once_within_the_budget_and_under_3_percent_padding(lengths, budget):
    lengths = lengths.astype(np.int64)
    buckets = Buckets(lengths, budget)
    batches = buckets.build_epoch(seed=1, epoch=2)
    padded = [len(batch) * lengths[batch].max() for batch in batches]
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert max(padded) <= budget
    assert 1 - lengths.sum() / sum(padded) < 0.03
    assert len(buckets.get_largest_batch()) * lengths[buckets.get_largest_batch()].max() >= 0.93 * max(padded)


def test_batches_of_a_large_corpus_are_nearly_full_so_ranks_have_similar_work():
    lengths = CORPORA["audiobooks"].astype(np.int64)
    frames = [lengths[batch].sum() for batch in Buckets(lengths, 38_400).build_epoch(0, 0)]
    assert np.quantile(frames, 0.05) > 0.9 * 38_400


def test_batch_order_and_composition_change_each_epoch():
    buckets = Buckets(CORPORA["audiobooks"].astype(np.int64), 9600)
    epochs = [[frozenset(batch) for batch in buckets.build_epoch(0, epoch)] for epoch in range(3)]
    assert len({tuple(map(len, epoch)) for epoch in epochs}) == 3
    assert len(set(epochs[0]) & set(epochs[1])) < 0.05 * len(buckets)


def test_ranks_share_one_stream_that_can_start_anywhere():
    buckets = Buckets(np.full(21, 100), 300)  # 7 batches, which 2 and 3 ranks cannot share evenly
    full_stream = list(islice(TrainingStream(buckets, 5, start=0, rank=0, world_size=1), 40))
    for rank in range(3):
        assert list(islice(TrainingStream(buckets, 5, 10, rank, 3), 10)) == full_stream[10 + rank :: 3]


def test_validation_shards_are_equally_long_and_contain_each_clip_once():
    shards = [list(ValidationShard(Buckets(np.full(21, 100), 300), rank, 8)) for rank in range(8)]
    assert {len(shard) for shard in shards} == {1}
    assert sorted(index for shard in shards for plan in shard for index in plan.indices) == list(range(21))


def test_groups_are_oversampled_or_subsampled_according_to_passes():
    lengths = CORPORA["audiobooks"].astype(np.int64)
    groups = np.arange(20_000) % 3
    buckets = Buckets(lengths, 9600, groups, passes=[1, 2.5, 0.5])
    batches = [batch for epoch in range(4) for batch in buckets.build_epoch(0, epoch)]
    sample_counts = np.bincount(np.concatenate(batches), minlength=20_000)
    assert max(len(batch) * lengths[batch].max() for batch in batches) <= 9600
    assert sample_counts.min() >= 1
    for group, expected in enumerate([4, 10, 2]):
        assert sample_counts[groups == group].mean() == pytest.approx(expected, rel=0.01)
        assert np.mean(sample_counts[groups == group] == expected) > 0.9

"""Upstream's dataloader. Reads the clips and the settings as JSON, and prints the frames that it loads a second."""

import json
import sys
import time
from itertools import chain, repeat

from datasets import Dataset
from f5_tts.model.dataset import CustomDataset, DynamicBatchSampler, collate_fn
from torch.utils.data import DataLoader, SequentialSampler


def main() -> None:
    request = json.load(sys.stdin)
    rows = request["rows"]
    dataset = CustomDataset(Dataset.from_list(rows), durations=[row["duration"] for row in rows])
    sampler = DynamicBatchSampler(SequentialSampler(dataset), request["batch_frames"], max_samples=64, random_seed=0)
    loader = DataLoader(dataset, collate_fn=collate_fn, batch_sampler=sampler)
    batches = chain.from_iterable(repeat(loader))
    next(batches)
    frames = 0
    start = time.perf_counter()
    while time.perf_counter() - start < request["seconds"]:
        frames += int(next(batches)["mel_lengths"].sum())
    print(frames / (time.perf_counter() - start))


if __name__ == "__main__":
    main()

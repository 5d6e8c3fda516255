"""Upstream's trainer on stored mels, for `training_speed.py`. It runs in an environment that has f5-tts."""

import json
import resource
import sys
import time

import torch
from f5_tts.model import CFM, DiT, Trainer
from f5_tts.model.dataset import DynamicBatchSampler

ALPHABET = " abcdefghijklmnopqrstuvwxyz"


class MelDataset(torch.utils.data.Dataset):
    def __init__(self, rows: list[tuple[int, str]]) -> None:
        self.rows = rows
        self.pool = torch.randn(100, 3000)

    def __len__(self) -> int:
        return len(self.rows)

    def get_frame_len(self, index: int) -> int:
        return self.rows[index][0]

    def __getitem__(self, index: int) -> dict:
        frames, text = self.rows[index]
        return {"mel_spec": self.pool[:, :frames], "text": text}


class ThroughputTimer:
    """Called before each update. After `update_count` of them it times as many again, reports and exits."""

    def __init__(self, update_count: int) -> None:
        self.update_count = update_count
        self.lengths = []
        self.times = []

    def __call__(self, module: CFM, arguments: tuple, keywords: dict) -> None:
        if len(self.lengths) % self.update_count == 0:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            self.times.append(time.perf_counter())
        if len(self.times) == 3:
            frames = sum(int(lengths.sum()) for lengths in self.lengths[self.update_count :])
            print(json.dumps({"rate": frames / (self.times[2] - self.times[1]), "memory": get_peak_memory()}))
            sys.exit()
        self.lengths.append(keywords["lens"])


def get_peak_memory() -> int:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    request = json.load(sys.stdin)
    network = DiT(**request["arch"], ff_mult=2, text_num_embeds=len(ALPHABET), mel_dim=100)
    model = CFM(network, vocab_char_map={letter: index for index, letter in enumerate(ALPHABET)})
    trainer = Trainer(
        model,
        epochs=1000,
        learning_rate=7.5e-5,
        num_warmup_updates=20,
        save_per_updates=10**6,
        last_per_updates=10**6,
        checkpoint_path="peer",
        batch_size_per_gpu=request["batch_frames"],
        batch_size_type="frame",
        max_samples=0,
        logger=None,
        accelerate_kwargs={"mixed_precision": request["precision"]},
    )
    dataset = MelDataset(request["rows"])
    batches = DynamicBatchSampler(torch.utils.data.SequentialSampler(dataset), request["batch_frames"])
    model.register_forward_pre_hook(ThroughputTimer(request["update_count"] or len(batches)), with_kwargs=True)
    trainer.train(dataset, num_workers=4 if torch.cuda.is_available() else 1, resumable_with_seed=0)


if __name__ == "__main__":
    main()

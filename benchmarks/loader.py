"""Frames a second from one core: our store, our decoding on the fly and upstream's loader; and the speed of `prepare`.

OMP_NUM_THREADS=1 python benchmarks/loader.py MANIFEST --peer-python PEER/bin/python    # PEER has f5-tts
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

from command_cost import measure_command

from f5_lightning import F5DataModule
from f5_lightning.data.sampler import TrainingStream

PEER_SCRIPT = Path(__file__).parent / "peers" / "upstream_loader.py"
BATCH_FRAMES = 38_400
TIMED_SECONDS = 8
MAX_PEER_CLIPS = 20_000


def measure_frame_rate(data: F5DataModule) -> float:
    plans = iter(TrainingStream(data.buckets, 0, start=0, rank=0, world_size=1))
    data.train_set[next(plans)]  # neither measurement includes its first batch
    frames = 0
    start = time.perf_counter()
    while time.perf_counter() - start < TIMED_SECONDS:
        frames += data.train_set[next(plans)].unpadded_frame_count
    return frames / (time.perf_counter() - start)


def measure_upstream_frame_rate(data: F5DataModule, python: str) -> float:
    durations = data.train_set.get_column("seconds")[:MAX_PEER_CLIPS].tolist()
    rows = []
    for index, duration in enumerate(durations):
        clip = data.train_set.get_clip(index)
        rows.append({"audio_path": clip.audio, "text": clip.text, "duration": duration})
    request = {"rows": rows, "batch_frames": BATCH_FRAMES, "seconds": TIMED_SECONDS}
    stdout = subprocess.check_output([python, PEER_SCRIPT], input=json.dumps(request).encode())
    return float(stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--peer-python", required=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        preparing = measure_command("prepare", options.manifest, "--output", directory, "--workers=1")
        train = Path(directory, "train.tsv")
        stored = F5DataModule(train, Path(directory, "valid.tsv"), batch_frames=BATCH_FRAMES)
        decoded = F5DataModule(train, batch_frames=BATCH_FRAMES, cache_dir=Path(directory, "none"), max_cache_gb=0)
        own_rates = {"store": measure_frame_rate(stored), "on the fly": measure_frame_rate(decoded)}
        peer = measure_upstream_frame_rate(stored, options.peer_python)
        audio_seconds = sum(float(part.get_column("seconds").sum()) for part in (stored.train_set, stored.valid_set))
    print(f"prepare: {audio_seconds / preparing.seconds:.0f}x real time, start-up and report included")
    print(f"upstream: {peer:,.0f} frames/s")
    for name, rate in own_rates.items():
        print(f"{name}: {rate:,.0f} frames/s, {rate / peer:.1f}x")


if __name__ == "__main__":
    main()

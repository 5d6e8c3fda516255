"""A token list over a million transcripts, against ESPnet's tokenizer loop.

python benchmarks/token_list.py --peer-python PEER/bin/python    # an environment with `espnet` from PyPI
"""

import argparse
import multiprocessing
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from f5_lightning import create_token_list

PEER_SCRIPT = Path(__file__).parent / "peers" / "espnet_token_list.py"


def write_manifest(path: Path, rows: int) -> None:
    """Transcripts of about 100 characters, as in LibriTTS. One in three has an accent."""
    generator = random.Random(0)
    words = ["".join(generator.choices("etaoinshrdlucmfwypvbgk", k=generator.randint(2, 9))) for _ in range(5000)]
    words += [f"{word}é" for word in words[:130]]
    with path.open("w", encoding="utf-8") as file:
        for row in range(rows):
            text = " ".join(generator.choices(words, k=generator.randint(5, 25))).capitalize()
            file.write(f"u{row}\twavs/u{row}.wav\t{text}.\t{row % 100}\n")


def time_token_list(manifest: Path, output: Path) -> tuple[float, float]:
    """The seconds without the imports, and this process's peak memory in MB."""
    block = {"manifest_path": str(manifest), "save_path": str(output.parent), "filename": output.name}
    start = time.perf_counter()
    create_token_list({"create_token_list": block})
    seconds = time.perf_counter() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        manifest = Path(directory) / "train.tsv"
        for rows in (options.rows // 10, options.rows):
            write_manifest(manifest, rows)
            our_list = Path(directory, f"ours_{rows}.txt")
            peers_list = Path(directory, f"peer_{rows}.txt")
            with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
                own_seconds, memory = fresh_process.apply(time_token_list, (manifest, our_list))
            peer = float(subprocess.check_output([options.peer_python, PEER_SCRIPT, manifest, peers_list]))
            if our_list.read_bytes() != peers_list.read_bytes():
                sys.exit("The two lists differ.")
            print(
                f"{rows:>9} rows: ours {own_seconds:.1f} s in {memory:.0f} MB, "
                f"ESPnet {peer:.1f} s, {peer / own_seconds:.1f}x"
            )


if __name__ == "__main__":
    main()

"""`DiscreteSSLTokenizer.encode` against SpeechBrain's, on a [64, 1500, 6] batch with de-duplication.

python benchmarks/unit_ids.py --peer-python PEER/bin/python    # PEER has speechbrain
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

TIMER_SCRIPT = Path(__file__).parent / "peers" / "time_unit_ids.py"


def time_tokenizer(python: str, module: str) -> dict[str, Any]:
    stdout = subprocess.check_output([python, TIMER_SCRIPT, module])
    return json.loads(stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True)
    options = parser.parse_args()
    own_timing = time_tokenizer(sys.executable, "f5_lightning")
    peer = time_tokenizer(options.peer_python, "speechbrain.tokenizers.discrete_SSL_tokenizer")
    ratio = peer["seconds"] / own_timing["seconds"]
    print(f"ours {own_timing['seconds']:.4f} s, SpeechBrain {peer['seconds']:.3f} s, {ratio:.0f}x")
    if own_timing["checksum"] != peer["checksum"]:
        sys.exit("The ids differ.")


if __name__ == "__main__":
    main()

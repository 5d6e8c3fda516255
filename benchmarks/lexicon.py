"""A dictionary of 20,000 words, against one phonemizer call for each word.

python benchmarks/lexicon.py WORDS --peer-python PEER/bin/python    # WORDS has one word a line
"""

import argparse
import json
import random
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

from f5_lightning.text.espeak import phonemize_words

PEER_SCRIPT = Path(__file__).parent / "peers" / "phonemizer_by_word.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", type=Path, help="such as /usr/share/dict/words")
    parser.add_argument("--peer-python", default=sys.executable, help="has phonemizer and espeakng-loader")
    parser.add_argument("--count", type=int, default=20_000)
    options = parser.parse_args()
    all_words = {word for word in options.words.read_text().split() if word.isalpha()}
    words = random.Random(0).sample(sorted(all_words), options.count)

    import_module("phonemizer")  # neither measurement includes its imports
    start = time.perf_counter()
    entries = phonemize_words(words, "en-us", stress=False)
    seconds = time.perf_counter() - start
    peer = json.loads(subprocess.check_output([options.peer_python, PEER_SCRIPT], input=json.dumps(words).encode()))

    same = sum(entries[word] == peer["entries"][word] for word in words)
    print(f"{len(words)} words: ours {seconds:.2f} s")
    print(f"phonemizer {peer['version']} word by word: {peer['seconds']:.2f} s, {peer['seconds'] / seconds:.1f}x")
    print(f"{same} entries are the same")


if __name__ == "__main__":
    main()

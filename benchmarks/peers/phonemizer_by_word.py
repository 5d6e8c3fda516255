"""One phonemizer call for each word. Reads the words as JSON, and prints the seconds and the entries."""

import json
import os
import sys
import time

import espeakng_loader
import phonemizer


def main() -> None:
    os.environ["PHONEMIZER_ESPEAK_LIBRARY"] = espeakng_loader.get_library_path()
    os.environ["ESPEAK_DATA_PATH"] = espeakng_loader.get_data_path()
    words = json.load(sys.stdin)
    start = time.perf_counter()
    entries = {word: phonemizer.phonemize(word, language="en-us", backend="espeak", strip=True) for word in words}
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "version": phonemizer.__version__, "entries": entries}))


if __name__ == "__main__":
    main()

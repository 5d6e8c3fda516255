"""Time and peak memory of `synth` from 1,000 to 10,000 words, drawn from the texts of a list.

python benchmarks/long_text.py RUN pairs.tsv [synth's flags]
"""

import random
import sys
import tempfile
from pathlib import Path

from command_cost import measure_command

from f5_lightning.synthesis.request_lists import read_list

WORDS_PER_SENTENCE = 4


def generate_text(words: list[str], count: int, generator: random.Random) -> str:
    sentences = (generator.choices(words, k=WORDS_PER_SENTENCE) for _ in range(count // WORDS_PER_SENTENCE))
    return " ".join(" ".join(sentence) + "." for sentence in sentences)


def main() -> None:
    run, pairs, *flags = sys.argv[1:]
    requests = read_list(Path(pairs), Path())
    words = [word.strip(".") for request in requests for word in request.text.split()]
    reference = [f"--ref-audio={requests[0].ref_audio}", f"--ref-text={requests[0].ref_text}"]
    generator = random.Random(0)
    for count in (1000, 10_000):
        with tempfile.TemporaryDirectory() as directory:
            book = Path(directory, "book.txt")
            book.write_text(generate_text(words, count, generator))
            files = [f"--checkpoint={run}", f"--text-file={book}", f"--output={directory}/book.flac"]
            print(f"{count} words: {measure_command('synth', *files, *reference, *flags)}", flush=True)


if __name__ == "__main__":
    main()

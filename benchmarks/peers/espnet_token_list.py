"""ESPnet's tokenizer loop: `espnet_token_list.py MANIFEST OUTPUT`. Prints the seconds, without the imports."""

import sys
import time
from collections import Counter
from pathlib import Path

from espnet2.text.char_tokenizer import CharTokenizer


def main() -> None:
    manifest, output = map(Path, sys.argv[1:])
    start = time.perf_counter()
    tokenizer = CharTokenizer()
    counts: Counter[str] = Counter()
    with manifest.open(encoding="utf-8") as lines:
        for line in lines:
            text = line.rstrip().split("\t")[2]
            counts.update(tokenizer.text2tokens(text))
    output.write_text("".join(f"{token}\n" for token, _ in counts.most_common()), encoding="utf-8")
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()

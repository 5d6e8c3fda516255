"""Debian's festvox-ru, 1.7 hours of one man reading Russian, as manifests and a list of unseen sentences."""

import argparse
import re
import shutil
from pathlib import Path

VOICE_DIRECTORY = Path("/usr/share/festival/voices/russian/msu_ru_nsh_clunits")
HOLDOUT_INTERVAL = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--voice", type=Path, default=VOICE_DIRECTORY, help="the directory that holds wav/ and etc/")
    options = parser.parse_args()
    listing = (options.voice / "etc/txt.done.data").read_text(encoding="utf-8")
    # A plus marks a stress, which ordinary text does not.
    texts = {name: text.replace("+", "").lower() for name, text in re.findall(r'\( (\S+) "(.*)" \)', listing)}
    audio = {name: options.voice / f"wav/{name}.wav" for name in texts}
    test = list(texts)[10::HOLDOUT_INTERVAL]
    valid = list(texts)[::HOLDOUT_INTERVAL]
    train = [name for name in texts if name not in test + valid]

    (options.output / "truth").mkdir(parents=True)
    for part, names in (("train", train), ("valid", valid)):
        rows = [f"{name}\t{audio[name]}\t{texts[name]}\n" for name in names]
        (options.output / f"{part}.tsv").write_text("".join(rows), encoding="utf-8")
    pairs = []
    for prompt, target in zip(valid, test, strict=False):
        pairs.append(f"{target}\t{texts[prompt]}\t{audio[prompt]}\t{texts[target]}\n")
        shutil.copy(audio[target], options.output / "truth")
    (options.output / "pairs.tsv").write_text("".join(pairs), encoding="utf-8")


if __name__ == "__main__":
    main()

"""`f5-lightning demo`, or `make demo`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from f5_lightning.cli.parsing import parse_with_overrides
from f5_lightning.errors import InputError


@dataclass(frozen=True)
class Flags:
    """Generate a talking clock corpus with Piper, train turbo_tiny on it, and synthesize held-out sentences.

    Each key=value override is passed to the train command.
    """

    output: Path = Path("runs/demo")
    """the run directory"""
    sentences: int = 280
    """the number of sentences per voice"""


def main(arguments: Sequence[str]) -> None:
    flags, overrides = parse_with_overrides(Flags, "demo", arguments)
    if flags.sentences < 2:
        raise InputError("--sentences must be at least 2.")

    from f5_lightning.cli import train
    from f5_lightning.cli.compose import compose_config

    corpus = flags.output / "corpus"
    paths = [f"run_dir={flags.output}", f"data.train_manifest={corpus / 'train.tsv'}"]
    values = compose_config(["experiment=demo", *paths, *overrides])

    from f5_lightning.demo import talking_clock

    print("[1/3] Generating a corpus in two voices", flush=True)
    talking_clock.make_corpus(corpus, flags.sentences)
    print("[2/3] Training", flush=True)
    train.run_job(values)
    print("[3/3] Synthesizing sentences that are not in the corpus", flush=True)
    _synthesize_examples(values["run_dir"], values["previews"]["vocoder"], corpus, flags.output / "speech")
    print(f"Run: {values['run_dir']}")


def _synthesize_examples(run_dir: str, vocoder: str, corpus: Path, directory: Path) -> None:
    from f5_lightning.demo import talking_clock
    from f5_lightning.synthesis.synthesizer import Synthesizer

    synthesizer = Synthesizer.from_checkpoint(run_dir, vocoder=vocoder)
    for voice in talking_clock.VOICES:
        for sentence_number, text in enumerate(talking_clock.list_held_out_sentences(), start=1):
            speech = synthesizer.synthesize(text, talking_clock.get_prompt_path(corpus, voice), talking_clock.PROMPT)
            path = directory / f"{voice}_{sentence_number}.wav"
            speech.save(path)
            speech.save_spectrogram(path.with_suffix(".png"))
            print(f"  {path}  {text}")
    print(f"Audio ({synthesizer.vocoder.name}): {directory}/*.wav")
    print(f"Spectrograms: {directory}/*.png")

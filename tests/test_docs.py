"""The manual's commands and Python examples, run at a small size in a directory that has the files they name."""

import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import RATE, ROOT, SMALL_MODEL, download_hub_model, generate_tones, run_train, write_random_encoder

from f5_lightning.audio import vocoders
from f5_lightning.cli.main import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINK_PATTERN = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
# These need a cluster, a peer or minutes to run. The benchmark scripts must at least exist.
SKIPPED_COMMAND_PREFIXES = (
    "make ",
    "source ",
    "torchrun ",
    "sbatch ",
    "OMP_NUM_THREADS=1 python benchmarks/",
    "python benchmarks/",
)
SKIPPED_COMMAND_PREFIXES += ("hf upload ",)  # this needs an account
SKIPPED_COMMAND_PREFIXES += ("sudo apt ", "ln -s ")  # these fetch the corpus, which a small fixture replaces
TEXTS = ["Hello, world!", "What I said.", "The ferry leaves at seven.", "Are you coming?", "Already nine, ben."]
RUSSIAN_TEXTS = [
    "Сегодня в городе было тепло.",
    "Двадцать пять градусов.",
    "Он ожидал всего.",
    "Со спокойным мужеством, Скайлс, ожидал всего, в этом безумном городе.",
]
TINY_RUN_OVERRIDES = [
    "data.batch_frames=600",
    "trainer.max_steps=1",
    "trainer.devices=1",
    "logger=csv",
    "previews.count=0",
]
TINY_RUN_OVERRIDES += ["recipe.aligner_steps=2"]


def extract_code_blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)


def list_examples(page):
    """Return the kind and the code of each Python block and each shell command of `page` that can run here."""
    if page.stem == "extending":  # test_extending.py runs its examples, which need a module of their own
        return []
    examples = []
    for kind, code in extract_code_blocks(page):
        if kind == "python" and "openai" not in code:
            examples.append((kind, code))
        elif kind == "sh":
            examples += [(kind, line) for line in code.splitlines() if not line.startswith(SKIPPED_COMMAND_PREFIXES)]
    return examples


@pytest.fixture(scope="module")
def workspace_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("home")
    random = np.random.default_rng(0)

    def write_recording(path, text):
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(
            directory / path,
            generate_tones("".join(random.choice(list("abcd"), len(text))), random),
            RATE,
            format="WAV",
        )

    clips = [(f"c{index}", text) for index, text in enumerate(4 * TEXTS)]
    for name, text in clips:
        for subdirectory in ("recordings", "LJSpeech-1.1/wavs", "libritts", "mine"):
            write_recording(f"{subdirectory}/{name}.wav", text)
        for subdirectory in ("libritts", "mine"):
            (directory / subdirectory / f"{name}.txt").write_text(text)
    write_recording("me.m4a", TEXTS[1])
    write_recording("talk.wav", TEXTS[2])
    files = {
        "train.tsv": "".join(f"{name}\t{directory}/recordings/{name}.wav\t{text}\n" for name, text in clips),
        "LJSpeech-1.1/metadata.csv": "".join(f"{name}|{text}|{text}\n" for name, text in clips),
        "pairs.tsv": f"first\t{TEXTS[1]}\tme.m4a\t{TEXTS[0]}\n",
        "voices.tsv": f"anna\tme.m4a\t{TEXTS[1]}\nben\ttalk.wav\t{TEXTS[2]}\n",
        "book.txt": next(code for kind, code in extract_code_blocks(ROOT / "docs/synthesis.md") if kind == "text"),
    }
    for subset, speaker in [("train-clean-5", 19), ("dev-clean", 84), ("test-clean", 61)]:
        chapter = f"LibriSpeech/{subset}/{speaker}/1/{speaker}-1"
        for index, text in enumerate(TEXTS):
            write_recording(f"{chapter}-{index}.flac", text)
        files[f"{chapter}.trans.txt"] = "".join(f"{speaker}-1-{n} {text.upper()}\n" for n, text in enumerate(TEXTS))
    prompts = {f"ru_{index:04d}": text for index, text in enumerate(3 * RUSSIAN_TEXTS)}
    for name, text in prompts.items():
        write_recording(f"corpus/wav/{name}.wav", text)
    files["corpus/etc/txt.done.data"] = "".join(f'( {name} "{text}" )\n' for name, text in prompts.items())
    files["librispeech_pc_test_clean_cross_sentence.lst"] = f"61-1-1\t1.0\t{TEXTS[1]}\t61-1-0\t1.0\t{TEXTS[0]}\n"
    for subdirectory in ("d", "ru", "data/manifest"):
        files |= {f"{subdirectory}/train.tsv": files["train.tsv"], f"{subdirectory}/valid.tsv": files["train.tsv"]}
        files[f"{subdirectory}/pairs.tsv"] = files["pairs.tsv"].replace("me.m4a", f"{directory}/me.m4a")
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    write_random_encoder(directory / "encoder")
    assert run_train(directory / "train.tsv", directory / "runs/a", *TINY_RUN_OVERRIDES, "sampling.steps=2") == 0
    assert main(["export", str(directory / "runs/a"), "--output", str(directory / "F5TTS_v1_Base")]) == 0
    return directory


def expand_glob(word):
    """Expand `word` like a shell. Test runs end at step 1, so that checkpoint replaces any other step's."""
    word = re.sub(r"step_\d+", "step_0000001", word)
    return sorted(map(str, Path().glob(word))) if "*" in word else [word]


def build_small_command(line):
    arguments = [name for word in shlex.split(line, comments=True) for name in expand_glob(word)]
    arguments = [arguments[1].removesuffix(".py"), *arguments[2:]] if arguments[0] == "python" else arguments[1:]
    if arguments[0] == "train":
        arguments += TINY_RUN_OVERRIDES + [
            f"model.{key}={value}" for key, value in SMALL_MODEL.items() if "init_from" not in line
        ]
    if "scoring.count" in line:
        arguments += [f"scoring.asr_model={download_hub_model('openai/whisper-tiny')}", "scoring.speaker_model=none"]
        arguments += ["scoring.count=1", "sampling.steps=1"]
    if arguments[0] == "evaluate":
        arguments += [
            "--asr-model",
            download_hub_model("openai/whisper-tiny"),
            "--speaker-model=none",
            "--mos-model=none",
        ]
        if "--manifest" in arguments:
            arguments.append("--count=1")
    return arguments + (["--encoder=encoder", "--clusters=8"] if arguments[:2] == ["units", "fit"] else [])


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if list_examples(page)], ids=lambda page: page.stem)
def test_a_pages_examples_run(page, workspace_directory, vocos_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(vocoders, "_download_vocoder", lambda kind: vocos_directory[0])
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)  # the server and its client are tested separately
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with chdir(shutil.copytree(workspace_directory, tmp_path / "home")):
        for kind, code in list_examples(page):
            if kind == "python":
                exec(code, {})
            else:
                assert main(build_small_command(code) + ["--port=0"] * (" serve " in code)) == 0, code


def test_files_named_in_commands_exist():
    commands = "\n".join(code for page in PAGES for kind, code in extract_code_blocks(page) if kind == "sh")
    paths = re.findall(r"(?:benchmarks|docs)/\S+", commands)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize(
    "page", [page for page in PAGES if LINK_PATTERN.search(page.read_text())], ids=lambda page: page.stem
)
def test_link_targets_exist(page):
    for path, anchor in LINK_PATTERN.findall(page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor

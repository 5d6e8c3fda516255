"""Overwrite protection, and the cleanup of stale partial files."""

import shutil
import sys
import time
from pathlib import Path

import pytest
from support import ROOT, read_files, read_first_clip, run_train, start_process

from f5_lightning import InputError, files
from f5_lightning.cli.main import main
from f5_lightning.outputs import OUTPUT_MANIFEST_NAME, OverwriteGuard
from f5_lightning.text.lexicon import extend_lexicon

pytestmark = pytest.mark.slow
RELEASED_EXPORT = ROOT / "tests/data/released/export"
MODEL_FLAGS = f"--checkpoint={RELEASED_EXPORT} --vocoder=griffin-lim --steps=1"
COMMANDS = {
    "list": (f"synth {MODEL_FLAGS} --list=pairs.tsv --output-dir=truth", "truth/one.wav"),
    "book": (f"synth {MODEL_FLAGS} --ref-audio=me.wav --ref-text=abcd --text-file=book.txt --output=a.wav", "a.wav"),
    "subtitles": (f"synth {MODEL_FLAGS} --ref-audio=me.wav --ref-text=abcd --text=ab --subtitles=a.srt", "a.srt"),
    "edit": (f"edit {MODEL_FLAGS} --audio=me.wav --transcript-file=old --corrected-file=new --output=a.wav", "a.wav"),
    "tokens": ("tokens m.tsv", "tokens.txt"),
    "phonemize": ("phonemize m.tsv --language=en-us --output=lexicon", "lexicon/meta.txt"),
}


@pytest.fixture
def directory(manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(read_first_clip(manifest)[0], "me.wav")
    Path("pairs.tsv").write_text("one\tabcd\tme.wav\tab cd\ntwo\tabcd\tme.wav\tdc\n")
    Path("m.tsv").write_text("me\tme.wav\tbad cab\n")
    Path("book.txt").write_text("ab cd\n\ndc ba\n")
    Path("old").write_text("ab cd")
    Path("new").write_text("ab dd")
    return tmp_path


@pytest.mark.parametrize(("command", "output"), COMMANDS.values(), ids=COMMANDS)
def test_overwrite_is_required_only_for_files_that_the_command_did_not_write(directory, capsys, command, output):
    if command.startswith("phonemize"):
        pytest.importorskip("phonemizer")
    path = directory / output
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    before = read_files(directory)
    assert main(command.split()) == 2
    assert f"{output} exists and would be lost" in capsys.readouterr().err
    assert read_files(directory) == before

    assert main([*command.split(), "--overwrite"]) == 0
    assert path.read_bytes() != b"mine"
    assert main(command.split()) == 0

    path.write_bytes(path.read_bytes() + b"my edit")
    assert main(command.split()) == 2


def test_an_input_is_not_replaced_even_with_overwrite(directory, capsys):
    command = f"synth {MODEL_FLAGS} --ref-audio=me.wav#t=0,0.5 --ref-text=abcd --text=ab --overwrite"
    assert main([*command.split(), f"--output=../{directory.name}/me.wav"]) == 2
    assert "own files" in capsys.readouterr().err


def test_neither_tokens_nor_train_modifies_an_export(manifest, tmp_path, monkeypatch, capsys):
    export = tmp_path / "export"
    assert main(["export", str(RELEASED_EXPORT), "--output", str(export)]) == 0
    before = read_files(export)
    monkeypatch.chdir(export)
    assert main(["tokens", str(manifest)]) == 2
    assert run_train(manifest, export, "trainer.max_steps=1") == 2
    assert capsys.readouterr().err.count("tokens.txt exists and would be lost") == 2
    assert read_files(export) == before


def test_the_output_manifest_survives_a_move_and_a_truncated_line(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / OUTPUT_MANIFEST_NAME).write_text('[1, "x.wav", "syn')
    (tmp_path / "a/x.wav").write_text("speech")
    for _ in range(1100):
        OverwriteGuard("synth").record_files(tmp_path / "a/x.wav")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    OverwriteGuard("synth").check_paths([moved / "x.wav"])
    assert len((moved / OUTPUT_MANIFEST_NAME).read_text().splitlines()) == 1
    OverwriteGuard("synth").check_paths([moved / "x.wav"])
    with pytest.raises(InputError, match="would be lost"):
        OverwriteGuard("edit").check_paths([moved / "x.wav"])


def test_extending_a_lexicon_preserves_its_layout_and_notes(tmp_path):
    saved = "My lexicon\nipa;notes;word\ndɒɡ;checked;dog\n"
    (tmp_path / "en.tsv").write_text(saved, encoding="utf-8")
    extend_lexicon(tmp_path / "en.tsv", {"dog": "x", "cat": "kæt"})
    assert (tmp_path / "en.tsv").read_text(encoding="utf-8") == f"{saved}kæt;;cat\n"


def test_the_next_run_removes_a_killed_writers_partial_file_but_no_live_one(directory):
    script = """
import pathlib, time
from f5_lightning.files import write_atomically
with write_atomically(pathlib.Path("book.mp3")) as partial:
    partial.write_text("half")
    time.sleep(600)
"""
    with start_process(sys.executable, "-c", script, log=directory / "log") as process:
        while not list(directory.glob(".*.partial")):
            assert process.poll() is None, (directory / "log").read_text()
            time.sleep(0.01)
        assert main(["tokens", "m.tsv"]) == 0
        assert list(directory.glob(".*.partial"))
    assert main(["tokens", "m.tsv"]) == 0
    assert not list(directory.glob(".*.partial"))


def test_another_nodes_partial_file_is_removed_only_after_a_day(tmp_path, monkeypatch):
    partial = tmp_path / ".train.tsv.00000000-999999999.partial"
    partial.touch()
    (tmp_path / ".notes.partial").touch()
    files.write_text(tmp_path / "a", "")
    assert partial.exists()
    later = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    files.remove_stale_partials(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".notes.partial", "a"]

"""A prepared corpus that is moved, copied or pointed at other audio."""

import os
import re
import shutil

import numpy as np
import pytest
import soundfile
import xxhash
from support import RATE, ROOT, assert_same_weights, read_checkpoint, run_train, write_corpus

from f5_lightning import F5DataModule
from f5_lightning.cli.main import main
from f5_lightning.data import index, mel_store
from f5_lightning.data.audio_keys import compute_audio_key, compute_stat_key
from f5_lightning.data.manifest import read_manifest

pytestmark = pytest.mark.slow


def run_prepare(source, output, *flags):
    return main(["prepare", str(source), "--output", str(output), *flags])


def read_clips(directory):
    return {clip.id: clip for split in ("train", "valid") for clip in read_manifest(directory / f"{split}.tsv")}


def move_by_copying(directory, target):
    """Simulate a move to another machine: every file gets a new mtime."""
    shutil.copytree(directory, target, copy_function=shutil.copyfile)
    shutil.rmtree(directory)
    return target


def write_attenuated_copy(directory, target):
    target.mkdir()
    for path in directory.iterdir():
        soundfile.write(target / path.name, soundfile.read(path)[0] / 2, RATE)


@pytest.fixture
def project_directory(tmp_path):
    write_corpus(tmp_path / "home/corpus", clips=8)
    assert run_prepare(tmp_path / "home/corpus", tmp_path / "home/out") == 0
    return tmp_path / "home"


@pytest.mark.parametrize("is_large", [False, True], ids=["small", "indexed"])
def test_a_moved_corpus_resumes_and_keeps_corrections_without_recomputing(
    project_directory, tmp_path, monkeypatch, is_large
):
    manifest = project_directory / "out/train.tsv"
    first = next(read_manifest(manifest))
    manifest.write_text(manifest.read_text().replace(f"\t{first.text}\t", "\tdd aa\t"))
    assert run_prepare(project_directory / "corpus", project_directory / "out") == 0
    if is_large:
        monkeypatch.setattr(index, "LARGE_MANIFEST_BYTES", 0)
    overrides = ["trainer.max_steps=4", "checkpoint.every_steps=2"]
    assert run_train(manifest, project_directory / "run", *overrides) == 0
    expected = read_checkpoint(project_directory / "run")
    for path in (project_directory / "run/checkpoints").iterdir():
        if path.name != "step_0000002.ckpt":
            path.unlink()

    moved_root = move_by_copying(project_directory, tmp_path / "far/away")
    monkeypatch.delattr(mel_store, "compute_features")
    monkeypatch.delattr("f5_lightning.data.dataset.compute_features")
    for name in ("_add_text", "_fit_tokenizer") if is_large else ():
        monkeypatch.delattr(index, name)
    assert run_train(moved_root / "out/train.tsv", moved_root / "run", *overrides) == 0
    assert_same_weights(expected, read_checkpoint(moved_root / "run"))
    before = (moved_root / "out/train.tsv").read_text()
    assert run_prepare(moved_root / "corpus", moved_root / "out") == 0
    assert (moved_root / "out/train.tsv").read_text() == before
    assert "\tdd aa\t" in before


def test_a_moved_store_that_cannot_be_written_is_still_used(project_directory, tmp_path, monkeypatch):
    moved_root = move_by_copying(project_directory, tmp_path / "away")

    def raise_permission_error(*_):
        raise PermissionError(13, "Read-only file system")

    monkeypatch.setattr(mel_store, "hold_lock", raise_permission_error)
    assert len(F5DataModule(moved_root / "out/train.tsv", moved_root / "out/valid.tsv").train_set) == 6


def test_a_directory_moved_without_its_source_is_repaired_by_preparing_again(project_directory, tmp_path):
    manifest = project_directory / "out/train.tsv"
    first = next(read_manifest(manifest))
    manifest.write_text(manifest.read_text().replace(f"\t{first.text}\t", "\tdd aa\t"))
    output_directory = (project_directory / "out").rename(tmp_path / "out")
    assert run_prepare(project_directory / "corpus", output_directory) == 0
    assert len(read_clips(output_directory)) == 8
    assert read_clips(output_directory)[first.id].text == "dd aa"


def test_audio_paths_resolve_from_a_symlinked_output_directory(project_directory, tmp_path):
    (tmp_path / "deep/disk").mkdir(parents=True)
    (project_directory / "link").symlink_to(tmp_path / "deep/disk")
    assert run_prepare(project_directory / "corpus", project_directory / "link/out") == 0
    assert all(os.path.isfile(clip.audio) for clip in read_clips(project_directory / "link/out").values())  # noqa: PTH113


def test_equivalent_paths_are_detected_as_duplicate_audio(project_directory):
    with (project_directory / "corpus/train.tsv").open("a") as file:
        file.write("again\t../out/../corpus/wavs/clip1.wav\tab cd\t0\n")
    assert run_prepare(project_directory / "corpus", project_directory / "out") == 0
    assert re.search(
        r"train.tsv:9: the same audio is already at .*train.tsv:2", (project_directory / "out/dropped.txt").read_text()
    )


def test_edited_audio_paths_are_preserved(project_directory):
    write_attenuated_copy(project_directory / "corpus/wavs", project_directory / "corpus/cleaned")
    manifest = project_directory / "out/train.tsv"
    edited = manifest.read_text().replace("/wavs/", "/cleaned/")
    manifest.write_text(edited)
    for _ in range(2):
        assert run_prepare(project_directory / "corpus/train.tsv", project_directory / "out") == 0
        assert manifest.read_text() == edited


def test_the_users_own_files_in_a_prepared_directory_are_not_lost(project_directory, capsys):
    test_row = "mine\t../corpus/wavs/clip1.wav#t=0,0.3\tab\t0\n"
    (project_directory / "out/test.tsv").write_text(test_row)
    (project_directory / "out/tokens.txt").write_text("mine\n")
    assert run_prepare(project_directory / "corpus", project_directory / "out") == 2
    assert "tokens.txt exists and would be lost" in capsys.readouterr().err
    assert run_prepare(project_directory / "corpus", project_directory / "out", "--overwrite") == 0
    assert (project_directory / "out/test.tsv").read_text() == test_row


def test_a_directory_of_the_first_release_keeps_its_edits_and_becomes_movable(tmp_path, monkeypatch):
    output_directory = shutil.copytree(ROOT / "tests/data/released/prepared", tmp_path / "home/out")
    source = tmp_path / "home/source.tsv"
    lines = [
        line for split in ("train", "valid") for line in (output_directory / f"{split}.tsv").read_text().splitlines()
    ]
    source.write_text("\n".join(lines).replace("wavs/", "out/wavs/"))
    # Git does not store mtimes, so recompute the keys that the release would have computed for these copies.
    (path,) = output_directory.glob("features/*/records.bin")
    records = np.fromfile(path, mel_store.RECORD_DTYPE)
    for record_index, audio in enumerate(sorted((output_directory / "wavs").iterdir())):
        assert records["seconds"][record_index] == pytest.approx(soundfile.info(audio).duration)
        records["key"][record_index] = xxhash.xxh3_64_intdigest(
            f"{audio}\0{audio.stat().st_size}\0{audio.stat().st_mtime_ns}".encode()
        )
    records.tofile(path)
    write_attenuated_copy(output_directory / "wavs", output_directory / "cleaned")
    edited = (
        (output_directory / "train.tsv").read_text().replace("cb dc", "cb dd").replace("wavs/clip1", "cleaned/clip1")
    )
    (output_directory / "train.tsv").write_text(edited)

    assert run_prepare(source, output_directory) == 0
    assert (output_directory / "train.tsv").read_text() == edited
    assert [clip.id for clip in read_manifest(output_directory / "corrections.tsv")] == ["clip3", "clip1"]
    assert len(np.fromfile(path, mel_store.RECORD_DTYPE)) == len(records) + 1
    moved_root = move_by_copying(tmp_path / "home", tmp_path / "away")
    monkeypatch.delattr(mel_store, "compute_features")
    assert len(F5DataModule(moved_root / "out/train.tsv", moved_root / "out/valid.tsv").train_set) == 6


def test_a_store_keyed_by_unnormalized_paths_is_read_without_recomputing(project_directory, monkeypatch):
    """The first release wrote such manifests and keys for a source that was passed as `../corpus`."""
    manifest = project_directory / "out/train.tsv"
    audios = [clip.audio for clip in read_manifest(manifest)]
    assert all("/../" in audio for audio in audios)
    old_keys = {compute_audio_key(audio): compute_stat_key(audio) for audio in audios}
    (path,) = project_directory.glob("out/features/*/records.bin")
    records = np.fromfile(path, mel_store.RECORD_DTYPE)
    records["key"] = [old_keys.get(key, key) for key in records["key"].tolist()]
    records.tofile(path)
    path.with_name(mel_store.CONTENT_KEYS_FILE).unlink()
    monkeypatch.delattr(mel_store, "compute_features")
    assert len(F5DataModule(manifest, project_directory / "out/valid.tsv").train_set) == 6

import errno
import os
import pickle
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from support import RATE, assert_same_weights, generate_tones, read_checkpoint, run_train, start_process, write_corpus

from f5_lightning import F5DataModule, InputError
from f5_lightning.audio.mel_settings import MelSettings
from f5_lightning.data import index, mel_store
from f5_lightning.data.mel_store import format_store_name
from f5_lightning.data.sampler import BatchPlan


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "a corpus é", clips=3)


@pytest.fixture
def large_manifest_threshold(monkeypatch):
    monkeypatch.setattr(index, "LARGE_MANIFEST_BYTES", 0)


def create_dataset(manifest, **settings):
    return F5DataModule(manifest, manifest, cache_dir=manifest.parent / "cache", **settings).train_set


def load_mel(dataset, clip_index):
    return dataset[BatchPlan(0, [clip_index])].utterances.mel[0, : dataset.frame_counts[clip_index]]


def compute_torchaudio_mel(path):
    transform = torchaudio.transforms.MelSpectrogram(RATE, 1024, hop_length=256, n_mels=100, power=1)
    return transform(torch.from_numpy(soundfile.read(path, dtype="float32")[0])).clamp(min=1e-5).log().T


def count_stored_bytes(manifest):
    return sum(path.stat().st_size for path in manifest.parent.glob("cache/*/frames.f16"))


def test_stored_and_decoded_mels_are_the_same_and_are_torchaudios(corpus):
    decoded = create_dataset(corpus, max_cache_gb=0)
    assert count_stored_bytes(corpus) == 0
    stored = create_dataset(corpus)
    assert count_stored_bytes(corpus) == 200 * stored.frame_counts.sum()
    for clip_index in range(3):
        torch.testing.assert_close(
            load_mel(stored, clip_index), compute_torchaudio_mel(stored.get_clip(clip_index).audio), atol=5e-3, rtol=0
        )
        assert torch.equal(load_mel(decoded, clip_index), load_mel(pickle.loads(pickle.dumps(stored)), clip_index))


def test_only_changed_audio_or_settings_are_computed_again(corpus):
    first = create_dataset(corpus)
    size = count_stored_bytes(corpus)
    soundfile.write(first.get_clip(0).audio, generate_tones("abcdabcdabcd", np.random.default_rng(0)), RATE)
    changed = load_mel(create_dataset(corpus), 0)
    torch.testing.assert_close(changed, compute_torchaudio_mel(first.get_clip(0).audio), atol=5e-3, rtol=0)
    assert count_stored_bytes(corpus) == size + 200 * len(changed)
    assert load_mel(create_dataset(corpus, mel=MelSettings(n_mels=80)), 0).shape[1] == 80


def test_all_unreadable_audio_is_reported_in_one_error(corpus):
    (corpus.parent / "wavs/clip0.wav").write_bytes(b"")
    (corpus.parent / "wavs/clip2.wav").write_text("not audio")
    with pytest.raises(InputError, match=r"(?s)2 row.*train.tsv:1: .*clip0.wav.*train.tsv:3: .*clip2.wav"):
        create_dataset(corpus)
    (corpus.parent / "wavs/clip1.wav").unlink()
    with pytest.raises(InputError, match=r"train.tsv:2: .*clip1.wav: No such file"):
        create_dataset(corpus)


def test_a_duplicate_id_is_rejected(corpus):
    corpus.write_text(corpus.read_text().replace("clip2\t", "clip0\t"))
    with pytest.raises(InputError, match=r"train.tsv:3: the id 'clip0' is already on line 1"):
        create_dataset(corpus)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="finds mapped files through /proc")
@pytest.mark.parametrize("large_manifest_bytes", [index.LARGE_MANIFEST_BYTES, 0], ids=["small", "large"])
def test_a_bad_row_is_reported_where_mapped_files_cannot_be_deleted(corpus, monkeypatch, large_manifest_bytes):
    unlink = os.unlink
    denied_names = []

    def unlink_unmapped_file(path, *, dir_fd=None):
        directory = Path(f"/proc/self/fd/{dir_fd}").resolve() if dir_fd else Path()
        if f"{directory / path}\n" in Path("/proc/self/maps").read_text():
            denied_names.append(path)
            raise PermissionError(errno.EACCES, "Access is denied")
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", unlink_unmapped_file)
    monkeypatch.setattr(index, "LARGE_MANIFEST_BYTES", large_manifest_bytes)
    (corpus.parent / "wavs/clip1.wav").write_text("not audio")
    with pytest.raises(InputError, match=r"train\.tsv:2"):
        create_dataset(corpus)
    assert not denied_names


def test_a_truncated_store_is_rejected(corpus):
    create_dataset(corpus)
    os.truncate(next(corpus.parent.glob("cache/*/frames.f16")), 1000)
    with pytest.raises(InputError, match="damaged"):
        create_dataset(corpus)


@pytest.mark.slow
def test_a_killed_build_resumes_from_committed_records(tmp_path):
    corpus = write_corpus(tmp_path / "corpus", clips=600)
    code = (
        "import sys; from f5_lightning import F5DataModule; from f5_lightning.data import mel_store;"
        "mel_store.COMMIT_SECONDS = 0; F5DataModule(sys.argv[1], cache_dir=sys.argv[2]).train_set"
    )
    with start_process(sys.executable, "-c", code, corpus, corpus.parent / "cache", log=tmp_path / "log") as process:
        while count_stored_bytes(corpus) < 100_000:
            assert process.poll() is None, (tmp_path / "log").read_text()
            time.sleep(0.002)
        os.killpg(process.pid, signal.SIGKILL)
    (records,) = corpus.parent.glob("cache/*/records.bin")
    committed = records.read_bytes()
    assert 0 < len(committed) < 600 * mel_store.RECORD_DTYPE.itemsize
    records.write_bytes(committed + b"torn")
    resumed = create_dataset(corpus)
    assert records.read_bytes().startswith(committed)
    assert count_stored_bytes(corpus) == 200 * resumed.frame_counts.sum()
    for clip_index in range(0, 600, 7):
        torch.testing.assert_close(
            load_mel(resumed, clip_index), compute_torchaudio_mel(resumed.get_clip(clip_index).audio), atol=5e-3, rtol=0
        )


@pytest.mark.parametrize("text", [[], ["text=bpe", "text.bpe_size=20"]], ids=["char", "bpe"])
def test_a_cached_index_trains_identically_and_resumes_without_reading_the_corpus(
    manifest, tmp_path, monkeypatch, text
):
    overrides = ["trainer.max_steps=4", "checkpoint.every_steps=2", *text]
    assert run_train(manifest, tmp_path / "small", *overrides) == 0
    monkeypatch.setattr(index, "LARGE_MANIFEST_BYTES", 0)
    assert run_train(manifest, tmp_path / "large", *overrides) == 0
    for name in ("_add_text", "_add_audio", "_fit_tokenizer"):
        monkeypatch.delattr(index, name)
    start = tmp_path / "large/checkpoints/step_0000002.ckpt"
    assert run_train(manifest, tmp_path / "resumed", *overrides, f"ckpt_path={start}", "data.num_workers=1") == 0
    assert_same_weights(read_checkpoint(tmp_path / "small"), read_checkpoint(tmp_path / "resumed"))


def test_a_cached_index_never_returns_a_stale_mel(corpus, large_manifest_threshold):
    path = create_dataset(corpus).get_clip(0).audio
    soundfile.write(path, soundfile.read(path)[0] / 4, RATE)
    torch.testing.assert_close(load_mel(create_dataset(corpus), 0), compute_torchaudio_mel(path), atol=5e-3, rtol=0)
    shutil.copy(corpus.parent / "wavs/clip1.wav", path)
    with pytest.raises(InputError, match="changed its length"):
        load_mel(create_dataset(corpus), 0)
    corpus.write_text(corpus.read_text())
    torch.testing.assert_close(load_mel(create_dataset(corpus), 0), compute_torchaudio_mel(path), atol=5e-3, rtol=0)


def test_store_name_is_stable_and_depends_on_every_mel_setting():
    assert format_store_name(MelSettings()) == "mels_v1_a22c690609e91dc5"  # as in tests/data/released/prepared
    variants = [MelSettings().model_copy(update={field: 2 * value}) for field, value in MelSettings()]
    assert len({format_store_name(settings) for settings in [MelSettings(), *variants]}) == len(variants) + 1

import re

import numpy as np
import pytest
import soundfile
from support import RATE, generate_tones, run_train, write_corpus

from f5_lightning.asr.matching import split_transcript_by_segments, split_written_words
from f5_lightning.audio.io import load_audio
from f5_lightning.audio.vad import split_at_pauses
from f5_lightning.cli.main import main
from f5_lightning.corpora.detect import import_corpus
from f5_lightning.data.manifest import read_manifest


def run_prepare(*arguments):
    return main(["prepare", *map(str, arguments)])


def read_texts(path):
    return {clip.id: clip.text for clip in read_manifest(path)}


def test_a_prepared_corpus_trains_from_its_own_features(manifest, tmp_path, capsys):
    assert run_prepare(manifest.parent, "--output", tmp_path / "out") == 0
    kept, held_out = (read_texts(tmp_path / "out" / name) for name in ("train.tsv", "valid.tsv"))
    assert len(held_out) == 2
    assert len(kept) == 38
    assert kept | held_out == read_texts(manifest)
    assert sorted((tmp_path / "out/tokens.txt").read_text().split()) == ["<space>", "a", "b", "c", "d"]
    overrides = capsys.readouterr().out.partition("Train with: ")[2].split()
    assert run_train(manifest, tmp_path / "run", *overrides, "trainer.max_steps=1") == 0
    assert "Computing" not in capsys.readouterr().out


def test_every_bad_row_is_dropped_with_its_line_and_reason(tmp_path, capsys):
    manifest = write_corpus(tmp_path / "corpus", clips=6)
    rng = np.random.default_rng(0)
    waveform = generate_tones("abcd abcd abcd", rng)
    waveforms = {
        "long": np.tile(waveform, 40),
        "short": waveform[:900],
        "silent": 0 * waveform,
        "clipped": (9 * waveform).clip(-1, 1),
    }
    for name in ("long", "short", "silent", "clipped", "cut", "blank", "fast", "twin", "rare"):
        soundfile.write(manifest.parent / f"{name}.wav", waveforms.get(name, waveform), RATE)
    (manifest.parent / "cut.wav").write_bytes((manifest.parent / "cut.wav").read_bytes()[:20_000])
    (manifest.parent / "empty.wav").touch()
    bad = {
        "gone\tgone.wav\tab": "No such file",
        "empty\tempty.wav\tab": "cannot read the audio",
        "cut\tcut.wav\tab": "cut short by 0.7 s",
        "long\tlong.wav\tab": "outside --min-seconds",
        "short\tshort.wav\ta": "lasts 0.04 s",
        "silent\tsilent.wav\tab": "silent",
        "clipped\tclipped.wav\tab": "are clipped",
        "blank\tblank.wav\t ": "text column is empty",
        f"fast\tfast.wav\t{'abc ' * 75}": "implausible",
        "clip0\ttwin.wav\tab": "same id is already at .*train.tsv:1",
        "again\twavs/clip1.wav\tab": "same audio is already at .*train.tsv:2",
        "beyond\trare.wav#t=0.5,3\tab": "cut short",
        "a lone cell": "expected the columns",
    }
    with manifest.open("a") as file:
        file.write("\n".join([*bad, "rare\trare.wav\tab <script>"]))
    assert run_prepare(manifest, "--output", tmp_path / "out") == 0
    dropped = (tmp_path / "out/dropped.txt").read_text()
    assert len(dropped.splitlines()) == len(bad)
    for line, reason in enumerate(bad.values(), start=7):
        assert re.search(f"(?m)^[^:]*train.tsv:{line}: .*{reason}", dropped), reason
    output = capsys.readouterr().out
    report = (tmp_path / "out/report.html").read_text()
    assert "Kept 7 clip(s), 0.00 h" in output
    assert "Dropped 13 clip(s), 0.01 h" in output
    assert "'<' (1x)" in output
    assert "<audio" in report
    assert "<script>" not in report
    assert "&lt;script&gt;" in report
    assert "rare" in read_texts(tmp_path / "out/train.tsv")  # if held out, its symbols would never be trained


def test_corrections_and_splits_persist_when_the_source_grows(tmp_path):
    manifest = write_corpus(tmp_path / "corpus", clips=200)
    output_directory = tmp_path / "out"
    rows = manifest.read_text().splitlines(keepends=True)
    manifest.write_text("".join(rows[:50]))
    assert run_prepare(manifest, "--output", output_directory) == 0
    first, removed, *rest = (output_directory / "train.tsv").read_text().splitlines()
    name, audio, _, speaker = first.split("\t")
    (output_directory / "train.tsv").write_text(
        "\r\n".join([f'\ufeff{name}\t{audio}\t"""dd"" ""a"""\t{speaker}', *rest])
    )
    trained = read_texts(output_directory / "train.tsv")
    held_out = read_texts(output_directory / "valid.tsv")
    manifest.write_text("".join(reversed(rows)))
    for _ in range(2):
        output_directory = output_directory.rename(output_directory.with_name(f"{output_directory.name}_moved"))
        assert run_prepare(manifest, "--output", output_directory) == 0
        assert trained.items() <= read_texts(output_directory / "train.tsv").items()
        assert trained[name] == '"dd" "a"'
        assert held_out.items() < read_texts(output_directory / "valid.tsv").items()
        assert len(read_texts(output_directory / "train.tsv")) == 195
        assert removed.split("\t")[0] not in read_texts(output_directory / "train.tsv")


def test_a_users_own_manifest_is_never_overwritten(manifest, capsys):
    before = manifest.read_bytes()
    assert run_prepare(manifest, "--output", manifest.parent) == 2
    assert "train.tsv is one of this command's own files" in capsys.readouterr().err
    assert manifest.read_bytes() == before


def test_sources_are_labelled_and_mixed_by_weight(manifest, tmp_path, capsys):
    small = write_corpus(tmp_path / "small", clips=8, seed=1)
    assert run_prepare(manifest.parent, small.parent, "--output", tmp_path / "out") == 0
    mixed = tmp_path / "out/train.tsv"
    weights = f"data.weights={{small:1,{manifest.parent.name}:1}}"
    assert len(read_texts(mixed)) == 46
    assert run_train(mixed, tmp_path / "run", weights, "trainer.max_steps=1") == 0
    assert re.search(r"Passes an epoch: corpus\d* 1.00, small [3-8]\.", capsys.readouterr().out)
    assert run_train(mixed, tmp_path / "other", "data.weights={smal:1}") == 2
    assert "dataset column holds" in capsys.readouterr().err


def test_the_meta_file_has_spectrograms_at_the_chosen_size_and_reads_back(tmp_path):
    pytest.importorskip("phonemizer")
    soundfile.write(tmp_path / "long.wav", 0.3 * np.sin(2 * np.pi * 1000 * np.arange(3 * RATE) / RATE), RATE)
    (tmp_path / "m.tsv").write_text("a\tlong.wav#t=1,2\tLow tide.\tann\n")
    flags = ["--meta", "mel", "linear", "phonemes", "--sample-rate", 16_000, "--n-fft", 512, "--n-mels", 40]
    assert run_prepare(tmp_path / "m.tsv", "--output", tmp_path / "out", *flags) == 0
    number, speaker, language, _, mel, linear, *text_columns = (
        (tmp_path / "out/meta.txt").read_text().strip().split("|")
    )
    assert [number, speaker, language, *text_columns] == ["000000", "ann", "en-us", "Low tide.", "lˈoʊ tˈaɪd."]
    assert np.load(tmp_path / "out" / mel).shape == (40, 63)
    assert np.load(tmp_path / "out" / linear).mean(axis=1).argmax() == 1000 * 512 / 16_000
    (entry,) = import_corpus(tmp_path / "out/meta.txt")
    assert len(load_audio(entry.clip.audio, RATE)) == RATE


def test_audio_without_pauses_is_split_within_the_limits_without_gaps():
    segments = np.array(split_at_pauses(np.random.default_rng(0).normal(0, 0.1, 90 * RATE), RATE, 3, 15))
    assert segments[0, 0] == 0
    assert segments[-1, 1] == 90 * RATE
    assert (segments[1:, 0] == segments[:-1, 1]).all()
    assert 3 * RATE <= np.diff(segments).min() <= np.diff(segments).max() <= 15 * RATE


def test_segment_boundaries_are_in_pauses():
    rng = np.random.default_rng(0)
    lengths = (rng.uniform([0.5, 0.2], [4, 2.5], (60, 2)) * RATE).astype(int)
    speaking = np.repeat(np.tile([True, False], 60), lengths.flatten())
    covered = np.zeros_like(speaking)
    for start, end in split_at_pauses(rng.normal(0, np.where(speaking, 0.1, 0.002)), RATE, 2, 9):
        assert end - start <= 9 * RATE
        assert start == 0 or not speaking[start]
        assert not speaking[end - 1]
        covered[start:end] = True
    assert covered[speaking].all()


@pytest.mark.parametrize(
    ("hypotheses", "expected"),
    [
        (["doctor lee came at seven", "Well she sad", "no"], ["Dr. Lee came at 7.", '"Well," she said —', "(no)."]),
        (["今天天气很好", "我门走吧"], ["今天天气很好。", "“我们走吧！”"]),
    ],
)
def test_splitting_a_transcript_preserves_its_original_text(hypotheses, expected):
    transcript = (" " if hypotheses[0].isascii() else "").join(expected)
    assert "".join(split_written_words(transcript)) == transcript
    assert split_transcript_by_segments(transcript, hypotheses, "en") == expected

"""With a real Whisper, on speech made with Piper's LJSpeech voice."""

import shutil

import pytest
from support import SENTENCES, SPEECH_PATH, run_train

from f5_lightning.asr.matching import compute_letter_error_rate
from f5_lightning.cli.main import main
from f5_lightning.data.manifest import read_manifest

pytestmark = pytest.mark.slow


def prepare_and_read_texts(source, output, whisper, *flags):
    arguments = [source, "--output", output, "--asr-model", whisper, "--piece-seconds", 1.5, 4.5, *flags]
    assert main(["prepare", *map(str, arguments)]) == 0
    clips = [
        clip for name in ("train.tsv", "valid.tsv") if (output / name).exists() for clip in read_manifest(output / name)
    ]
    return [clip.text for clip in sorted(clips)]


def test_an_untranscribed_recording_becomes_a_manifest_that_trains_and_keeps_corrections(whisper, tmp_path, capsys):
    hypotheses = prepare_and_read_texts(SPEECH_PATH, tmp_path / "out", whisper)
    assert len(hypotheses) == len(SENTENCES)
    assert compute_letter_error_rate(" ".join(SENTENCES), " ".join(hypotheses), "en") < 0.1
    manifest = tmp_path / "out/train.tsv"
    assert run_train(manifest, tmp_path / "run", "trainer.max_steps=1", "data.batch_frames=500") == 0
    first = next(read_manifest(manifest)).text
    manifest.write_text(manifest.read_text().replace(first, "My own words."))
    capsys.readouterr()
    assert prepare_and_read_texts(SPEECH_PATH, tmp_path / "out", whisper) == [
        text.replace(first, "My own words.") for text in hypotheses
    ]
    assert "Loading the speech recogniser" not in capsys.readouterr().out


def test_a_long_recordings_own_transcript_is_aligned(whisper, tmp_path):
    source = shutil.copy(SPEECH_PATH, tmp_path / "book.opus")
    (tmp_path / "book.txt").write_text("\n".join(SENTENCES))
    assert prepare_and_read_texts(source, tmp_path / "out", whisper, "--max-seconds", 10) == SENTENCES


def test_a_transcript_of_other_audio_is_flagged(whisper, tmp_path):
    (tmp_path / "m.tsv").write_text(
        f"a\t{SPEECH_PATH}#t=0,3\t{SENTENCES[0]}\nb\t{SPEECH_PATH}#t=0,3.01\t{SENTENCES[1]}\n"
    )
    prepare_and_read_texts(tmp_path / "m.tsv", tmp_path / "out", whisper, "--check-asr", "--language", "en")
    (flagged,) = (tmp_path / "out/flagged.txt").read_text().splitlines()
    assert "train.tsv:2: the transcript does not match" in flagged
    assert flagged.endswith("m.tsv:2)")

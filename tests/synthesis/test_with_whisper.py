"""References and edits on real speech. Its sentences have 0.58 s of digital silence between them."""

import numpy as np
import pytest
import soundfile
import torch
from support import RATE, SENTENCES, SPEECH_PATH, create_random_synthesizer
from torch.overrides import TorchFunctionMode

from f5_lightning import InputError
from f5_lightning.asr.matching import compute_letter_error_rate
from f5_lightning.asr.whisper import SAMPLE_RATE, Recognizer
from f5_lightning.audio.io import load_audio, resample_audio

pytestmark = pytest.mark.slow
TRANSCRIPT = " ".join(SENTENCES)


@pytest.fixture(scope="module")
def synthesizer(whisper):
    return create_random_synthesizer(False, max_seconds=16, asr_model=whisper)


def test_a_reference_with_no_transcript_is_transcribed(synthesizer):
    assert compute_letter_error_rate(synthesizer.voice(f"{SPEECH_PATH}#t=2.5,5.7").text, SENTENCES[1], "en") < 0.1


def test_the_language_is_detected_without_an_operator_that_mps_lacks(whisper):
    class WithoutModeKernel(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            if function in (torch.mode, torch.Tensor.mode):
                raise NotImplementedError("The operator 'aten::mode' is not implemented for the MPS device.")
            return function(*arguments, **(keywords or {}))

    recognizer = Recognizer(whisper, torch.device("cpu"))
    recognizer.load_model()
    with WithoutModeKernel():
        assert recognizer.detect_language([load_audio(f"{SPEECH_PATH}#t=2.5,5.7", SAMPLE_RATE)]) == "en"


@pytest.mark.parametrize("text", [TRANSCRIPT, None])
def test_a_long_reference_is_truncated_with_its_transcript(synthesizer, text):
    voice = synthesizer.voice(SPEECH_PATH, text)
    assert 4 < len(voice.mel) * 256 / RATE <= 8.2
    hypothesis = synthesizer.engine.recognizer.transcribe_clips(
        [resample_audio(synthesizer.engine.vocode_mel(voice.mel, 1), RATE, 16_000)], "en"
    )[0]
    assert compute_letter_error_rate(voice.text, hypothesis, "en") < 0.15
    assert len(voice.text) < len(TRANSCRIPT) / 2


@pytest.mark.parametrize(("repeats", "subtype"), [(1, "PCM_16"), (2, "PCM_24")])
def test_an_edit_locates_its_words_and_preserves_all_other_samples(synthesizer, tmp_path, repeats, subtype):
    mono = np.tile(load_audio(SPEECH_PATH, 44_100), repeats)
    soundfile.write(tmp_path / "a.wav", np.stack([mono, mono / 3], axis=1), 44_100, subtype)
    transcript = " ".join([TRANSCRIPT] * repeats)
    corrected = "A big cat".join(transcript.rsplit("A small dog", 1))
    edited, (change,) = synthesizer.edit(tmp_path / "a.wav", transcript, corrected, steps=1)
    edited.save(tmp_path / "b.wav")
    # The fourth sentence starts at 8.73 s.
    start, end = (time - (repeats - 1) * len(mono) / repeats / 44_100 for time in change[2:4])
    assert change[:2] == ("small dog", "big cat")
    assert 8.7 < start < 9.05
    assert 9.3 < end < 9.75
    before, after = (soundfile.read(tmp_path / name, dtype="int32")[0] for name in ("a.wav", "b.wav"))
    first = round(change.start * 44_100)
    rest = len(before) - round(change.end * 44_100)
    assert np.array_equal(before[:first], after[:first])
    assert np.array_equal(before[-rest:], after[-rest:])
    assert len(after) - first - rest == round(change.seconds * 44_100) > 0.3 * 44_100


@pytest.mark.parametrize("turbo", [False, True])
@pytest.mark.parametrize(
    ("corrected", "times"),
    [
        ("A ferry leaves the island at seven.", (0, 0.15)),
        ("The ferry leaves at seven.", (0.9, 1.4)),
        ("The ferry leaves the island at seven or so.", (2.1, 2.1)),
    ],
    ids=["first word", "deletion", "addition"],
)
def test_explicit_times_need_no_whisper(turbo, corrected, times):
    edited, (change,) = create_random_synthesizer(turbo).edit(
        f"{SPEECH_PATH}#t=0,2.5", SENTENCES[0], corrected, [times], steps=1
    )
    assert change[2:4] == pytest.approx(times, abs=1e-3)
    assert 0.04 < change.seconds < 1
    assert edited.samples.shape[1] / edited.sample_rate == pytest.approx(2.5 - np.ptp(times) + change.seconds, abs=1e-3)


def test_a_mismatched_transcript_is_rejected(synthesizer):
    with pytest.raises(InputError, match="does not match the audio"):
        synthesizer.edit(f"{SPEECH_PATH}#t=0,2.5", SENTENCES[3], SENTENCES[3].replace("dog", "cat"))

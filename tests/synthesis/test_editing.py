"""Edits that do not require Whisper. `asr_model` is set to a nonexistent path."""

import numpy as np
import pytest
import soundfile
import torch
from support import PITCHES, RATE, SENTENCES, SPEECH_PATH, create_random_synthesizer, generate_tones

from f5_lightning import InputError
from f5_lightning.audio.io import load_audio
from f5_lightning.model.ctc_aligner import PATCH_SIZE
from f5_lightning.synthesis.editing import MARGIN_SECONDS
from f5_lightning.synthesis.forced_alignment import find_word_boundaries

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("gain", [0, 0.25, -1])
def test_each_channel_keeps_its_level(tmp_path, gain):
    speech = load_audio(f"{SPEECH_PATH}#t=0,2.5", RATE)
    soundfile.write(tmp_path / "a.wav", np.stack([speech, gain * speech], axis=1), RATE, subtype="FLOAT")
    corrected = SENTENCES[0].replace("island", "harbour")
    synthesizer = create_random_synthesizer(True)
    edited, (change,) = synthesizer.edit(tmp_path / "a.wav", SENTENCES[0], corrected, [(1.0, 1.4)], steps=1)
    left, right = edited.samples[:, RATE : RATE + round(change.seconds * RATE)]
    unclipped = np.abs(left) < 0.9
    unclipped[:240] = False
    unclipped[-240:] = False
    assert left[unclipped].any()
    np.testing.assert_allclose(right[unclipped], gain * left[unclipped], atol=1e-5)


def test_explicit_times_in_53_seconds_need_no_whisper(tmp_path):
    speech = load_audio(SPEECH_PATH, RATE)
    repeats = -(-53 * RATE // len(speech))
    transcript = " ".join(SENTENCES * repeats)
    corrected = transcript.replace("island", "harbour", 1)  # the repeats that follow must not be matched with it
    audio = (np.tile(speech, repeats), RATE)
    synthesizer = create_random_synthesizer(True, asr_model=str(tmp_path / "no_whisper"))
    edited, (change,) = synthesizer.edit(audio, transcript, corrected, [(1.0, 1.4)], steps=1)
    assert (change.start, change.end) == (1.0, 1.4)
    np.testing.assert_array_equal(edited.samples[0, -50 * RATE :], audio[0][-50 * RATE :])


def test_changes_in_a_repeated_passage_stay_single_words():
    phrase = "we row the boat to the shore "
    transcript = phrase * 4
    corrected = phrase + phrase.replace("boat", "raft") + phrase.replace("row", "tow") + phrase
    audio = (load_audio(SPEECH_PATH, RATE), RATE)
    _, changes = create_random_synthesizer(True).edit(audio, transcript, corrected, steps=1)
    assert [change[:2] for change in changes] == [("boat", "raft"), ("row", "tow")]


def test_adjacent_changes_preserve_the_samples_between_them():
    speech = load_audio(f"{SPEECH_PATH}#t=0,2.5", RATE)
    edited, changes = create_random_synthesizer(True).edit(
        (speech, RATE), "we row a boat home", "they tow a raft away", steps=1
    )
    assert [change[:2] for change in changes] == [("we row", "they tow"), ("boat home", "raft away")]
    first, second = changes
    between = speech[round(first.end * RATE) : round(second.start * RATE)]
    resumed = round((first.start + first.seconds) * RATE)
    assert first.end <= second.start
    np.testing.assert_array_equal(edited.samples[0, resumed : resumed + len(between)], between)
    added = sum(change.seconds - (change.end - change.start) for change in changes)
    assert edited.samples.shape[1] == len(speech) + round(added * RATE)


def test_the_ctc_aligner_locates_a_word_in_a_long_recording(tmp_path, monkeypatch):
    synthesizer = create_random_synthesizer(True, asr_model=str(tmp_path / "no_whisper"))
    engine = synthesizer.engine
    random = np.random.default_rng(0)
    examples = torch.stack(
        [engine.compute_mel(generate_tones(letter * 4, random))[5:-5].mean(dim=0) for letter in PITCHES]
    )
    classes = [1 + engine.spec.tokens.index(letter) for letter in PITCHES]

    def classify_tones(mel, _):
        """A stub for the trained network: classifies each patch as the letter of the nearest tone."""
        scores = torch.full((1, len(mel[0, ::PATCH_SIZE]), len(engine.spec.tokens) + 1), -50.0)
        scores[..., classes] = -torch.cdist(mel[:, ::PATCH_SIZE], examples[None])
        return scores.log_softmax(dim=-1)

    monkeypatch.setattr(synthesizer.model.flow.aligner, "forward", classify_tones)
    words = ["".join(random.permutation(list("abcd"))[: random.integers(2, 5)]) + " " for _ in range(450)]
    waveforms = [generate_tones(word, random) for word in words]
    audio = (np.concatenate(waveforms), RATE)
    assert len(audio[0]) > 130 * RATE
    corrected = "".join([*words[:300], "dddd ", *words[301:]])
    _, (change,) = synthesizer.edit(audio, "".join(words), corrected, steps=1)
    assert change.start + MARGIN_SECONDS[0] == pytest.approx(sum(map(len, waveforms[:300])) / RATE, abs=0.1)
    assert change.end - MARGIN_SECONDS[1] == pytest.approx(sum(map(len, waveforms[:301])) / RATE, abs=0.1)

    # Skipping distant segments changes no boundary within the model's context length.
    exact = find_word_boundaries(engine, audio[0], words, (None, None))
    partial = find_word_boundaries(engine, audio[0], words, (None, None), near=[(300, 301)])
    is_in_context = np.abs(exact - exact[300]) <= engine.spec.trained_range.max_seconds * RATE
    np.testing.assert_array_equal(partial[is_in_context], exact[is_in_context])
    assert (partial != exact).any()

    # A transcript that the aligner cannot match falls back to Whisper, and is never edited without an alignment.
    with pytest.raises(InputError, match=r"no_whisper|asr"):
        synthesizer.edit(audio, "xyz " * 450, "xyz " * 449 + "ab", steps=1)

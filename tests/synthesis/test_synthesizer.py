from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
from support import RATE, create_random_synthesizer, generate_tones, read_first_clip

from f5_lightning import InputError, Synthesizer
from f5_lightning.audio.io import compute_rms

pytestmark = pytest.mark.slow


@pytest.fixture(params=["turbo_run", "f5_run"])
def synthesizer(request):
    return Synthesizer.from_checkpoint(request.getfixturevalue(request.param), vocoder="griffin-lim")


@pytest.mark.parametrize("turbo", [False, True])
def test_a_seed_produces_the_same_speech_alone_in_a_batch_streamed_and_from_threads(turbo, manifest):
    synthesizer = create_random_synthesizer(turbo)
    reference = read_first_clip(manifest)
    texts = ["abcd dcb abcd. " * 20, "ab", "dcba abcd dcba", "cab"]

    def synthesize_speech(text, seed=3):
        return synthesizer.synthesize(text, *reference, steps=2, seed=seed)

    unbatched = [synthesize_speech(text) for text in texts]
    with ThreadPoolExecutor(2) as pool:
        for results in (synthesize_speech(texts), pool.map(synthesize_speech, texts)):
            for expected, actual in zip(unbatched, results, strict=True):
                np.testing.assert_allclose(expected.mel, actual.mel, atol=1e-4)
    chunks = list(synthesizer.stream(texts[0], *reference, steps=2, seed=3))
    assert len(chunks) == 20
    assert unbatched[0].waveform.dtype == np.float32
    assert unbatched[0].sample_rate == RATE
    np.testing.assert_array_equal(unbatched[0].waveform, np.concatenate([chunk.waveform for chunk in chunks]))
    assert not np.allclose(unbatched[1].mel, synthesize_speech("ab", seed=4).mel, atol=1e-2)


@pytest.mark.parametrize("turbo", [False, True])
def test_length_follows_text_speed_and_a_fixed_duration(turbo, manifest):
    synthesizer = create_random_synthesizer(turbo)

    def measure_duration(text, **options):
        return synthesizer.synthesize(text, *read_first_clip(manifest), steps=1, **options).seconds

    assert measure_duration("abcd abcd abc", speed=2) == pytest.approx(measure_duration("abcd abcd abc") / 2, rel=0.1)
    assert measure_duration("abcd abcd abcd abcd") > measure_duration("abcd abcd abcd")
    assert measure_duration("abcd abcd") > measure_duration("a") > 0  # an F5 model allocates extra time to both
    assert measure_duration("abcd abcd abcd dcba", duration=2.5) == pytest.approx(2.5, abs=0.011)


def test_a_quiet_reference_is_amplified_and_its_output_attenuated(synthesizer, manifest):
    path, text = read_first_clip(manifest)
    samples = soundfile.read(path, dtype="float32")[0]
    quiet, quieter = (synthesizer.synthesize("abc", (samples / divisor, RATE), text, steps=2) for divisor in (8, 16))
    np.testing.assert_allclose(quiet.mel, quieter.mel, atol=1e-3)
    assert compute_rms(quiet.waveform) == pytest.approx(2 * compute_rms(quieter.waveform), rel=0.02)


@pytest.mark.parametrize("turbo", [False, True])
def test_a_reference_gets_a_full_stop_and_its_silence_changes_no_duration(turbo):
    synthesizer = create_random_synthesizer(turbo)
    waveform = generate_tones("abcd" * 9, np.random.default_rng(0))
    abrupt, padded = (
        synthesizer.voice((samples, RATE), "ab cdab dcba") for samples in (waveform, np.pad(waveform, 2 * RATE))
    )
    assert abrupt.text == "ab cdab dcba."
    assert abrupt.mel[-5:].max() < abrupt.mel[:-15].amax(dim=1).min() - 3
    first, second = (synthesizer.synthesize("dcba abcd", voice, steps=1).seconds for voice in (abrupt, padded))
    assert first == pytest.approx(second, rel=0.05)
    silence = np.zeros(3 * RATE, np.float32)
    with_pauses = np.concatenate(
        [waveform[:RATE], silence, waveform[RATE:], silence, waveform[:240]]
    )  # and a stop button's click
    third = synthesizer.synthesize("dcba abcd", (with_pauses, RATE), "ab cdab dcba", steps=1).seconds
    assert first == pytest.approx(third, rel=0.15)


def test_the_solvers_converge_at_small_step_sizes(manifest):
    synthesizer = create_random_synthesizer(False)
    reference = read_first_clip(manifest)

    def synthesize_mel(**options):
        return synthesizer.synthesize("abc", *reference, guidance=0, sway=0, grid="uniform", **options).mel

    exact = synthesize_mel(solver="rk4", steps=200)
    errors = [
        np.abs(synthesize_mel(solver=solver, steps=50) - exact).mean() for solver in ("euler", "midpoint", "adaptive")
    ]
    assert 0 < max(errors) < 0.02 * exact.std()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"text": "ab żż"}, r"the text has symbols .*'ż' U\+017C .*\(2x\)"),
        ({"text": " \n"}, "the text is empty"),
        ({"ref_text": "abcd" * 100}, "too short for its transcript"),
        ({"ref_audio": (np.sin(np.arange(31 * RATE) / 10), RATE)}, "too long for its transcript"),
        ({"ref_audio": (np.zeros(RATE), RATE)}, "is silent"),
        ({"ref_audio": "missing.wav"}, "missing.wav: No such file"),
        ({"ref_audio": None}, "Pass ref_audio"),
        ({"steps": 0}, "steps"),
        ({"stpes": 4}, "Did you mean 'steps'"),
        ({"duration": 60}, "cannot be spoken in 60 s"),
        ({"guidance": 1e38}, "not finite"),
    ],
)
def test_invalid_requests_raise_specific_errors(turbo_run, manifest, change, message):
    request = dict(zip(("ref_audio", "ref_text"), read_first_clip(manifest), strict=True), text="abc") | change
    with pytest.raises(InputError, match=message):
        Synthesizer.from_checkpoint(turbo_run, vocoder="griffin-lim").synthesize(**request)

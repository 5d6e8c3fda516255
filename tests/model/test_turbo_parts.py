import numpy as np
import pytest
import torch
from support import RATE, SMALL_MODEL, TURBO, create_random_model

from f5_lightning import F5TTS, InputError
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.conditioner import regulate_length
from f5_lightning.model.durations import scale_durations
from f5_lightning.model.losses import compute_liftered_mse
from f5_lightning.model.pitch import MAX_PITCH_HERTZ, MIN_PITCH_HERTZ, PITCH_BINS
from f5_lightning.model.speaker import apply_residual_transfer
from f5_lightning.training.augmentation import warp_frequencies


def generate_harmonic_tone(hertz, rate):
    times = np.arange(rate // 2) / rate
    return sum(np.sin(2 * np.pi * hertz * order * times) / order for order in range(1, int(3500 / hertz))) / 10


@pytest.mark.parametrize("hertz", [95, 130, 210, 340])
@pytest.mark.parametrize("mel", [{}, {"kind": "bigvgan"}, {"fs": 16_000, "n_mels": 80}], ids=str)
def test_pitch_is_estimated_from_a_mel_and_noise_is_unvoiced(hertz, mel):
    model = create_random_model(**TURBO, feats_extract_config=mel)
    rate = mel.get("fs", RATE)
    waveform = np.concatenate([generate_harmonic_tone(hertz, rate), np.zeros(rate // 2)])
    waveform += np.random.default_rng(0).normal(0, 3e-3, rate)
    frames = model.log_mel.transform_waveform(torch.from_numpy(waveform).float())[None]
    pitch, voicing = model.flow.harmonics.track_pitch(frames, torch.ones(frames.shape[:2], dtype=torch.bool))
    third = frames.shape[1] // 3
    actual_hertz = MIN_PITCH_HERTZ * (MAX_PITCH_HERTZ / MIN_PITCH_HERTZ) ** (pitch[0, 3:third] / (PITCH_BINS - 1))
    assert actual_hertz.tolist() == pytest.approx([hertz] * len(actual_hertz), rel=0.03)
    assert voicing[0, 3:third].mean() > 0.1 > 10 * voicing[0, -third:].mean()


def test_length_regulation_repeats_each_token_even_for_no_frames():
    values = torch.arange(5.0)[None, :, None]
    durations = torch.tensor([[0, 2, 0, 3, 1]])
    assert regulate_length(values, durations, 7).flatten().tolist() == [1, 1, 3, 3, 3, 4, 4]


def test_durations_follow_the_prompts_rate_or_sum_to_the_target():
    predicted = [2.0, 1.2, 1.2, 1.2, 3.0]
    assert scale_durations(predicted, slice(1, 4), prompt_frames=10) == [2, 3, 2]
    assert scale_durations(predicted, slice(1, 4), prompt_frames=10, speed=0.5) == [5, 5, 4]
    assert scale_durations(predicted, slice(1, 4), prompt_frames=10, target_frames=10) == [3, 4, 3]
    assert scale_durations(predicted, slice(1, 1), prompt_frames=10, target_frames=10) == []


def test_the_loss_discounts_a_wrong_level_but_not_a_wrong_formant():
    level = torch.ones(1, 1, 100)
    ripple = 2**0.5 * torch.cos(torch.pi * 20 * (torch.arange(100) + 0.5) / 100).expand(1, 1, -1)
    assert compute_liftered_mse(level, 0) == pytest.approx(compute_liftered_mse(ripple, 0).item())
    assert compute_liftered_mse(level, 1) / compute_liftered_mse(ripple, 1) == pytest.approx(1 / 12**2, rel=1e-3)


@torch.no_grad()
def test_a_window_pools_its_speaker_from_other_windows_and_not_from_masked_frames():
    flow = create_random_model(**TURBO | {"mask_fraction_range": (1, 1)}).flow
    counts = torch.tensor([600])
    ids = torch.zeros(1, 6, dtype=torch.long)
    batch = SpeechBatch(torch.randn(1, 600, 100), counts, ids, torch.tensor([6]), torch.full((1, 6), 100))
    flow_sample = flow.sample_inputs(batch, in_windows=True)
    assert flow_sample.infill_mask.shape == (3, 200)
    assert flow_sample.infill_mask.all()
    assert len(set(flow_sample.time.tolist())) == 3
    spectra = []
    flow.speaker.register_forward_hook(lambda _, __, speaker: spectra.append(speaker.spectrum[0]))
    tilt = torch.linspace(-3, 3, 100)  # zero mean, so each frame's level is unchanged
    for changed in (slice(0), slice(0, 200), slice(200, 600)):
        mel = batch.mel.clone()
        mel[:, changed] += tilt
        flow(batch._replace(mel=mel), flow_sample)
    torch.testing.assert_close(spectra[1], spectra[0], atol=1e-4, rtol=0)
    torch.testing.assert_close(spectra[2], spectra[0] + tilt, atol=0.01, rtol=0)


def test_incompatible_options_are_rejected():
    with pytest.raises(InputError, match="pitch needs"):
        F5TTS(list("ab"), **SMALL_MODEL, pitch=True)
    with pytest.raises(InputError, match="window_frames needs"):
        F5TTS(list("ab"), **SMALL_MODEL, window_frames=256)
    lengths = torch.tensor([2]), torch.tensor([4000])
    with pytest.raises(InputError, match="aligner has not been fitted"):
        F5TTS(list("ab"), **SMALL_MODEL, **TURBO)(torch.tensor([[0, 1]]), lengths[0], torch.randn(1, 4000), lengths[1])


def test_warping_scales_a_tones_frequency_by_its_factor():
    log_mel = create_random_model().log_mel
    low, middle, high = (
        log_mel.transform_waveform(torch.sin(2 * torch.pi * hz * torch.arange(6000) / RATE))
        for hz in (1800, 2000, 2200)
    )
    warped = warp_frequencies(torch.stack([middle] * 3), log_mel.filters, torch.tensor([0.9, 1.0, 1.1]))
    assert warped[:, 10].argmax(dim=1).tolist() == [int(mel[10].argmax()) for mel in (low, middle, high)]
    torch.testing.assert_close(warped[1], middle)


@pytest.mark.parametrize("steps", [1, 3, 7, 32])
def test_no_step_starts_after_the_last_flow_time(steps):
    model = create_random_model(**TURBO)
    times = []
    model.flow.dit.register_forward_pre_hook(lambda _, inputs: times.append(float(inputs[1][0])))
    mel = model.inference(torch.tensor([0, 1, 2]), torch.randn(20, 100), steps=steps)["feat_gen"]
    assert len(set(times)) == steps
    assert max(times) <= 0.62 + 1e-6
    assert mel.isfinite().all()


def test_each_generated_frame_gets_the_residual_of_similar_prompt_frames():
    torch.manual_seed(0)
    vowel, fricative, vowel_error, fricative_error = 3 * torch.randn(4, 100)
    generated = torch.stack([vowel, fricative, fricative, vowel, fricative])[None]
    recorded = torch.stack([vowel + vowel_error, fricative + fricative_error, *torch.full((3, 100), torch.nan)])[None]
    prompt_mask = torch.tensor([[True, True, False, False, False]])
    corrected = apply_residual_transfer(generated, recorded, prompt_mask, bandwidth=6)
    torch.testing.assert_close(
        corrected[0, 2:] - generated[0, 2:], torch.stack([fricative_error, vowel_error, fricative_error])
    )
    torch.testing.assert_close(
        apply_residual_transfer(generated, recorded, prompt_mask & False, bandwidth=6), generated
    )

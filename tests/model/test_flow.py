import itertools
import math
from functools import partial

import pytest
import torch
from support import MEAN_FRAME_TURBO, SMALL_MODEL, TURBO, create_random_model
from torchdiffeq import odeint

from f5_lightning import F5TTS, InputError
from f5_lightning.model import dit
from f5_lightning.model.batch import FlowSample, SpeechBatch
from f5_lightning.model.monotonic_search import search_durations
from f5_lightning.model.solver import Guidance, Schedule, VelocityField, build_timesteps, solve_ode

pytestmark = pytest.mark.slow
VARIANTS = {
    "v1": {},
    "v0": {"text_mask_padding": False, "rotary_attention_heads": 1},
    "options": {"query_key_normalization": "rms_norm", "long_skip_connection": True, "convolution_layers": 0},
    "stacked": {"frames_per_token": 4},
    "turbo": TURBO,
    "mean frames": MEAN_FRAME_TURBO,
}
parametrize_variants = pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)


def create_invalid_padding_batch():
    """The first utterance is short, and its padding contains NaN frames and out-of-range ids."""
    torch.manual_seed(1)
    mel = torch.randn(2, 60, 100)
    ids = torch.randint(5, (2, 12))
    mel[0, 23:] = torch.nan
    ids[0, 5:] = 10**6
    return SpeechBatch(mel, torch.tensor([23, 60]), ids, torch.tensor([5, 12]))


def slice_first_utterance(batch):
    return SpeechBatch(batch.mel[:1, :23], batch.frame_counts[:1], batch.ids[:1, :5], batch.token_counts[:1])


def list_trainable_parameters(model):
    return [weight for weight in model.parameters() if weight.requires_grad]


def create_loss_function(model):
    """As in training: the CTC durations are precomputed, and the clips are split into windows."""
    inputs = create_waveform_batch(samples=70_000 if model.architecture.window_frames else 6000)
    if model.architecture.learnt_alignment != "ctc":
        return lambda: model(*inputs)[0]
    batch = model.flow.add_durations(SpeechBatch(*model.log_mel(*inputs[2:]), *inputs[:2]))
    return lambda: sum(model.flow(batch, model.flow.sample_inputs(batch, -1.5, in_windows=True)).values())


def create_waveform_batch(samples=6000):
    torch.manual_seed(2)
    return torch.randint(5, (2, 6)), torch.tensor([4, 6]), torch.randn(2, samples) / 10, torch.tensor([3333, samples])


@parametrize_variants
def test_errors_and_gradients_are_the_same_alone_and_in_a_padded_batch(options):
    flow = create_random_model(**options).flow
    batch = create_invalid_padding_batch()
    flow_sample = flow.sample_inputs(batch)._replace(
        drop_audio=torch.tensor([False, True]), drop_text=torch.tensor([False, True])
    )
    single_flow_sample = FlowSample(
        flow_sample.infill_mask[:1, :23],
        flow_sample.time[:1],
        flow_sample.drop_audio[:1],
        flow_sample.drop_text[:1],
        flow_sample.noise[:1, :23],
    )
    errors = [
        flow.predict_velocity(*inputs).frame_errors[0, :23]
        for inputs in [(batch, flow_sample), (slice_first_utterance(batch), single_flow_sample)]
    ]
    torch.testing.assert_close(*errors)
    gradients = [
        torch.autograd.grad(frame_errors.mean(), list_trainable_parameters(flow), materialize_grads=True)
        for frame_errors in errors
    ]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


@parametrize_variants
@torch.no_grad()
def test_a_sample_is_the_same_alone_and_in_a_padded_batch(options):
    flow = create_random_model(**options).flow
    batch = create_invalid_padding_batch()
    schedule = Schedule(build_timesteps(3, -1), Guidance(2))
    prompt_mask = (torch.arange(60) < 9).expand(2, -1)
    noise = torch.randn(2, 60, 100)
    durations = torch.tensor([[4, 5, 5, 4, 5] + [0] * 7, [5] * 12]) if flow.duration_model else None
    batched = flow.sample_mel(batch._replace(durations=durations), prompt_mask, noise, schedule)
    single_durations = None if durations is None else durations[:1, :5]
    unbatched = flow.sample_mel(
        slice_first_utterance(batch)._replace(durations=single_durations),
        prompt_mask[:1, :23],
        noise[:1, :23],
        schedule,
    )
    torch.testing.assert_close(batched[0, :23], unbatched[0], rtol=1e-4, atol=1e-4)


@parametrize_variants
def test_a_seeded_loss_is_independent_of_padding(options):
    model = create_random_model(**options)
    (text, text_lengths, speech, speech_lengths) = create_waveform_batch()
    losses = []
    for extra in (0, 1500):
        torch.manual_seed(3)
        padded_text = torch.nn.functional.pad(text, (0, extra // 100), value=-7)
        padded_speech = torch.nn.functional.pad(speech, (0, extra), value=9.0)
        loss, stats, weight = model(padded_text, text_lengths, padded_speech, speech_lengths, utt_id="ignored")
        assert stats == {"loss": loss}
        assert not stats["loss"].requires_grad
        assert weight is None
        losses.append(loss)
    torch.testing.assert_close(*losses)


def test_the_training_mask_covers_the_last_frame_as_often_as_the_first():
    torch.manual_seed(0)
    row_count = 20_000
    ids = torch.zeros(row_count, 1, dtype=torch.long)
    batch = SpeechBatch(torch.zeros(row_count, 24, 1), torch.full([row_count], 20), ids, ids[:, 0] + 1)
    mask_rates = create_random_model().flow.sample_inputs(batch).infill_mask.float().mean(dim=0)
    # The length is uniform on 14 to 19, and each of its 21 - length starts is equally likely.
    expected = sum(1 / (21 - length) for length in range(14, 20)) / 6
    assert mask_rates[[0, 19]].tolist() == pytest.approx([expected, expected], abs=0.01)
    assert not mask_rates[20:].any()


def test_training_encodes_filler_once_with_the_result_of_encoding_every_frame():
    encoder = create_random_model().flow.text_encoder
    batch = create_invalid_padding_batch()._replace(frame_counts=torch.tensor([14, 60]))
    results = []
    for is_training in (True, False):
        encoded = encoder.train(is_training).encode_padded_text(
            batch.ids, batch.token_counts, batch.frame_mask, torch.tensor([True, False])
        )
        results.append((encoded, torch.autograd.grad(encoded.sin().sum(), list(encoder.parameters()))))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@parametrize_variants
def test_gradients_have_the_strides_of_their_weights_as_ddp_requires(options):
    model = create_random_model(**options)
    create_loss_function(model)().backward()
    weights = [weight for weight in model.parameters() if weight.grad is not None]
    assert [weight.grad.stride() for weight in weights] == [weight.stride() for weight in weights]


def test_a_mel_is_the_same_alone_and_in_a_padded_batch():
    model = create_random_model()
    (_, _, speech, lengths) = create_waveform_batch()
    batched = model.collect_feats(None, None, speech, lengths)
    unbatched = model.collect_feats(None, None, speech[:1, :3333], lengths[:1])
    assert batched["feats_lengths"].tolist() == [3333 // 256 + 1, 6000 // 256 + 1]
    torch.testing.assert_close(batched["feats"][0, :14], unbatched["feats"][0])


@pytest.mark.parametrize("sigma", [0.0, 0.4])
def test_an_untrained_loss_has_its_closed_form(sigma):
    # A new network outputs zero, so the loss is the mean square of the target, mel - (1 - sigma) * noise.
    flow = F5TTS(list("abcde"), **SMALL_MODEL, sigma=sigma).flow
    batch = SpeechBatch(
        torch.full((8, 200, 100), 2.0), torch.full((8,), 200), torch.zeros(8, 3).long(), torch.full((8,), 3)
    )
    torch.manual_seed(0)
    assert flow(batch, flow.sample_inputs(batch))["flow"].item() == pytest.approx(4 + (1 - sigma) ** 2, abs=0.03)


def test_spans_drops_and_times_follow_their_distributions_within_one_batch():
    flow = create_random_model().flow
    size = 20_000
    batch = SpeechBatch(torch.zeros(size, 50, 1), torch.full((size,), 40), torch.zeros(size, 1), torch.ones(size))
    torch.manual_seed(0)
    flow_sample = flow.sample_inputs(batch)
    assert flow_sample.drop_text.float().mean() == pytest.approx(0.20, abs=0.01)
    assert (flow_sample.drop_audio & ~flow_sample.drop_text).float().mean() == pytest.approx(0.24, abs=0.01)
    assert flow_sample.drop_audio[flow_sample.drop_text].all()
    assert set(flow_sample.infill_mask.sum(dim=1).tolist()) == set(range(28, 40))
    assert not flow_sample.infill_mask[:, 40:].any()
    assert flow_sample.time.mean() == pytest.approx(0.5, abs=0.01)
    assert flow.sample_inputs(batch, time_logit_mean=-0.8).time.logit().mean() == pytest.approx(-0.8, abs=0.03)


@pytest.mark.parametrize("options", [{}, TURBO], ids=["f5", "turbo"])
def test_the_full_loss_is_traced_with_no_graph_break(options):
    """For users who compile `F5TTS` themselves. `tests/training/` covers compilation in training."""
    model = create_random_model(**options, depth=1, convolution_layers=1, dropout=0.0).train()
    eager = create_loss_function(model)
    results = []
    for step in (eager, torch.compile(eager, fullgraph=True, backend="eager")):
        torch.manual_seed(4)
        loss = step()
        results.append((loss, torch.autograd.grad(loss, list_trainable_parameters(model))))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)
    torch.compiler.reset()


@pytest.mark.parametrize("options", [{}, TURBO], ids=["f5", "turbo"])
def test_per_clip_losses_are_independent_with_and_without_windows(options):
    flow = create_random_model(**options).flow
    lengths = torch.tensor([600, 200, 590])
    batch = SpeechBatch(torch.randn(3, 600, 100), lengths, torch.randint(5, (3, 12)), torch.tensor([12, 9, 12]))
    batch = flow.add_durations(batch)
    flow_sample = flow.sample_inputs(batch, in_windows=True)
    losses = flow.compute_losses(batch, flow_sample)
    frames = flow_sample.infill_mask.reshape(3, -1).sum(dim=1)
    torch.testing.assert_close((losses.clip_losses * frames).sum() / frames.sum(), losses.terms["flow"])
    assert not losses.clip_losses.requires_grad

    corrupted_mel = batch.mel.clone()
    corrupted_mel[1] += 10 * torch.randn(600, 100)
    corrupted_losses = flow.compute_losses(batch._replace(mel=corrupted_mel), flow_sample).clip_losses
    assert corrupted_losses[1] > 2 * losses.clip_losses[1]
    torch.testing.assert_close(corrupted_losses[[0, 2]], losses.clip_losses[[0, 2]])
    times = flow_sample.time.reshape(3, -1)
    assert (losses.clip_times >= times.amin(dim=1) - 1e-6).all()
    assert (losses.clip_times <= times.amax(dim=1) + 1e-6).all()


@pytest.mark.parametrize("options", [{}, TURBO], ids=["f5", "turbo"])
@torch.no_grad()
def test_modulations_are_computed_once_for_all_steps(options, monkeypatch):
    flow = create_random_model(**options).flow
    batch = flow.add_durations(slice_first_utterance(create_invalid_padding_batch()))
    prompt_mask = torch.arange(23)[None] < 9
    noise = torch.randn(1, 23, 100)
    calls = []
    flow.dit.blocks[0].modulation.register_forward_hook(lambda *_: calls.append(1))
    schedule = Schedule(build_timesteps(32, -1), Guidance(2))
    batched = flow.sample_mel(batch, prompt_mask, noise, schedule)
    assert len(calls) == 1
    monkeypatch.setattr(dit, "MODULATION_BATCH_SIZE", 1)
    torch.testing.assert_close(flow.sample_mel(batch, prompt_mask, noise, schedule), batched, rtol=1e-4, atol=1e-4)
    assert len(calls) == 1 + 32


@parametrize_variants
def test_bfloat16_autocast_stays_near_float32(options):
    model = create_random_model(**options)
    losses = []
    for enabled in (False, True):
        inputs = create_waveform_batch()
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            losses.append(model(*inputs)[0])
    torch.testing.assert_close(*losses, rtol=0.02, atol=0)


def test_the_search_finds_the_best_of_all_monotonic_paths():
    torch.manual_seed(0)
    token_counts = torch.tensor([1, 3, 4, 4])
    frame_counts = torch.tensor([5, 9, 4, 8])
    for _ in range(20):
        scores = torch.randn(4, 4, 9)
        actual = search_durations(scores, token_counts, frame_counts)
        for score, tokens, frames, durations in zip(scores, token_counts, frame_counts, actual, strict=True):
            paths = [(0, *cuts, int(frames)) for cuts in itertools.combinations(range(1, frames), tokens - 1)]
            best = max(
                paths,
                key=lambda path, s=score: sum(s[i, a:b].sum() for i, (a, b) in enumerate(itertools.pairwise(path))),
            )
            assert durations.tolist() == [b - a for a, b in itertools.pairwise(best)] + [0] * int(4 - tokens)


def create_velocity_field(velocity):
    return VelocityField(lambda times: (partial(velocity, time) for time in times))


def test_solvers_match_known_integrals():
    times = torch.tensor([0.0, 0.1, 1.0])
    assert solve_ode(
        create_velocity_field(lambda t, x: 4 * t), torch.zeros(1), times, "midpoint"
    ).item() == pytest.approx(2.0)
    assert solve_ode(create_velocity_field(lambda t, x: x), torch.ones(1), times, "euler").item() == pytest.approx(
        1.1 * 1.9
    )
    assert solve_ode(create_velocity_field(lambda t, x: x), torch.ones(1), times, "adaptive").item() == pytest.approx(
        math.e, rel=1e-3
    )


@pytest.mark.parametrize("method", ["euler", "midpoint", "rk4"])
def test_fixed_step_solvers_match_torchdiffeq(method):
    def compute_velocity(time, state):
        return torch.sin(5 * time * state) - state

    start = torch.linspace(-2, 2, 9)
    times = build_timesteps(5, -1)
    expected = odeint(compute_velocity, start, times, method=method)[-1]
    torch.testing.assert_close(solve_ode(create_velocity_field(compute_velocity), start, times, method), expected)


def test_time_grids():
    assert build_timesteps(4, 0).tolist() == [0, 0.25, 0.5, 0.75, 1]
    expected = [1 - math.cos(math.pi / 2 * point / 32) for point in (0, 2, 4, 8, 16, 32)]
    assert build_timesteps(5, -1).tolist() == pytest.approx(expected)
    with pytest.raises(InputError, match="sway"):
        build_timesteps(8, -2)


@pytest.mark.parametrize("options", [{}, TURBO], ids=["f5", "turbo"])
def test_inference_lengths(options):
    model = create_random_model(**options).train()
    reference = torch.randn(10, 100)

    def count_generated_frames(tokens, speech=reference, **arguments):
        return len(model.inference(torch.zeros(tokens).long(), speech, steps=2, **arguments)["feat_gen"])

    assert count_generated_frames(4) == 10
    assert not model.training
    assert count_generated_frames(4, duration=17) == 7
    assert count_generated_frames(4, duration=3) == 1
    assert count_generated_frames(30) == 21
    assert count_generated_frames(4, torch.randn(2560)) == 11


def test_invalid_arguments_are_rejected(tmp_path):
    (tmp_path / "tokens.txt").write_text(" \na\nb\n")
    assert F5TTS(str(tmp_path / "tokens.txt"), **SMALL_MODEL).flow.text_encoder.embedding.num_embeddings == 4
    with pytest.raises(RuntimeError, match="token_list"):
        F5TTS(tmp_path / "tokens.txt", **SMALL_MODEL)
    with pytest.raises(ValueError, match="query_key_normalization"):
        create_random_model(query_key_normalization="layer_norm")
    text = torch.tensor([1, 2])
    model = create_random_model(ode_solver_method="leapfrog")
    with pytest.raises(ValueError, match="leapfrog"):
        model.inference(text, torch.randn(5, 100))
    with pytest.raises(RuntimeError, match="needs `speech`"):
        model.inference(text)
    with pytest.raises(InputError, match="without a channel axis"):
        model.inference(text, torch.randn(1, 4000))
    with pytest.raises(InputError, match="ids from 0 to 4"):
        model.inference(torch.tensor([5]), torch.randn(5, 100))

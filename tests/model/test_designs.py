"""Each design against the outputs of commit 3a08788, on seeded weights and in float32."""

import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from support import MEAN_FRAME_TURBO, ROOT, SMALL_MODEL, create_random_model

from f5_lightning import F5TTS
from f5_lightning.model.batch import SpeechBatch

pytestmark = pytest.mark.slow
GOLDENS = ROOT / "tests/data/released_3a08788/goldens.safetensors"
MEL_ARGUMENTS = {"feats_extract_config": {"n_mels": 40}}
# Not read from configs/, because the goldens must outlive a change of the presets.
CTC_TURBO = {
    "learnt_alignment": "ctc",
    "normalize_mel": True,
    "frames_per_token": 4,
    "prediction": "mel",
    "voice_summary": "learnt",
    "pitch": True,
    "block_kernel_size": 5,
    "window_frames": 32,
    "envelope_discount": 0.7,
    "temperature": 0.5,
    "last_flow_time": 0.62,
    "residual_spread": 12,
    "mask_fraction_range": (0.4, 1.0),
}
DESIGNS = {
    "f5": {},
    "ctc_turbo": CTC_TURBO,
    "legacy_turbo": MEAN_FRAME_TURBO,
    # That release accepted these combinations, so a stored checkpoint may have them.
    "f5_with_speaker_encoder": {"voice_summary": "learnt", "prediction": "mel", "sigma": 0.1},
    "ctc_with_legacy_options": MEAN_FRAME_TURBO | {"learnt_alignment": "ctc"},
    "legacy_with_turbo_options": CTC_TURBO | {"learnt_alignment": True, "pitch": False},
}


def compute_initialization(options):
    """Return the parameter names in order, and a checksum of each seeded initial parameter."""
    torch.manual_seed(0)
    parameters = dict(
        F5TTS(list("abcd "), **SMALL_MODEL, **MEL_ARGUMENTS, convolution_layers=1, **options).named_parameters()
    )
    return list(parameters), torch.stack([parameter.detach().double().abs().sum() for parameter in parameters.values()])


@torch.no_grad()
def create_inputs(options):
    """Return a random model and a padded batch whose frames have harmonics."""
    model = create_random_model(**MEL_ARGUMENTS, **options)
    if options.get("normalize_mel"):
        model.flow.mel_mean.copy_(torch.linspace(0, -3, 40))
        model.flow.mel_deviation.fill_(2)
    phases = 2 * torch.pi * torch.linspace(180, 260, 15_000, dtype=torch.float64).cumsum(dim=0) / 24_000
    tone = sum(torch.sin(order * phases) / order for order in range(1, 12)).float() / 10
    waveforms = torch.stack([tone, tone.flip(0)]) + torch.randn(2, 15_000) / 100
    mel, frame_counts = model.log_mel(waveforms, torch.tensor([15_000, 11_000]))
    return model, SpeechBatch(mel, frame_counts, torch.randint(5, (2, 9)), torch.tensor([9, 6]))


def compute_outputs(model, batch, flow_sample):
    losses = model.flow.compute_losses(batch, flow_sample)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(losses.sum_terms(), parameters, materialize_grads=True)
    outputs = {f"{name}_loss": term.detach() for name, term in losses.terms.items()}
    outputs["gradient_norms"] = torch.stack([gradient.norm() for gradient in gradients])
    for name, arguments in {"predicted": {"reference_tokens": 5}, "fixed": {"duration": 45}}.items():
        torch.manual_seed(1)
        outputs[f"{name}_duration_mel"] = model.inference(batch.ids[0], batch.mel[0, :25], steps=3, **arguments)[
            "feat_gen"
        ]
    return outputs


def load_goldens(prefix):
    return {name.removeprefix(prefix): value for name, value in load_file(GOLDENS).items() if name.startswith(prefix)}


@pytest.mark.parametrize("design", DESIGNS)
def test_parameter_order_and_seeded_initialization_are_unchanged(design):
    names, checksums = compute_initialization(DESIGNS[design])
    with safe_open(GOLDENS, "pt") as file:
        assert names == json.loads(file.metadata()[design])
        torch.testing.assert_close(checksums, file.get_tensor(f"{design}.initialization"), rtol=1e-5, atol=0)


@pytest.mark.parametrize("design", DESIGNS)
def test_losses_gradients_and_mels_are_unchanged(design):
    model, batch = create_inputs(DESIGNS[design])
    stored_fields = load_goldens(f"{design}.flow_sample.")
    stored_fields["infill_mask"] = stored_fields.pop("span")
    flow_sample = model.flow.sample_inputs(batch, in_windows=True)._replace(**stored_fields)
    actual = compute_outputs(model, batch, flow_sample)
    torch.testing.assert_close(actual, load_goldens(f"{design}.outputs."), rtol=1e-4, atol=1e-4)

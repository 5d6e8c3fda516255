"""A forward pass over a fixed synthetic batch, to compare two implementations with the same weights.

The batch is fixed so that the result depends only on the weights, and not on the first user input.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from f5_lightning.model.attention import Attention
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.flow import ConditionalFlowMatching
from f5_lightning.model.masks import build_length_mask
from f5_lightning.model.solver import Guidance

# A GPU uses different kernels for long and short sequences. On a CPU, calibration must not delay startup.
GPU_PATCH_COUNT = 320
CPU_PATCH_COUNT = 64
TOKEN_DURATION_FRAMES = 4
FLOW_TIMES = (0.1, 0.6)
# Statistics of the log-mel of typical speech.
MEL_MEAN = -1.5
MEL_DEVIATION = 2.0


class AttentionCall(NamedTuple):
    layer: Attention
    arguments: tuple[Any, ...]
    output: Tensor

    @torch.no_grad()
    def recompute_output(self) -> Tensor:
        """Run `layer` on the recorded `arguments` with its current settings."""
        return self.layer(*self.arguments)


@torch.no_grad()
def run_calibration_batch(flow: ConditionalFlowMatching, patch_count: int | None = None) -> Tensor:
    """Return the velocities [frames, M] of two utterances, of which the second is padded."""
    device = flow.dit.output.weight.device
    patch_count = patch_count or (CPU_PATCH_COUNT if device.type == "cpu" else GPU_PATCH_COUNT)
    frame_count = patch_count * flow.architecture.frames_per_token
    token_count = frame_count // TOKEN_DURATION_FRAMES
    generator = torch.Generator().manual_seed(0)
    mel_bins = flow.dit.patch_width // flow.architecture.frames_per_token
    normalized_mel, noise = torch.randn(2, 2, frame_count, mel_bins, generator=generator)
    ids = torch.randint(
        flow.conditioner.text_encoder.embedding.num_embeddings - 1, (2, token_count), generator=generator
    )
    token_counts = torch.tensor([token_count, token_count * 3 // 4])
    durations = TOKEN_DURATION_FRAMES * build_length_mask(token_counts, token_count)
    cpu_batch = SpeechBatch(
        MEL_MEAN + MEL_DEVIATION * normalized_mel, durations.sum(dim=1), ids, token_counts, durations
    )

    batch = SpeechBatch._make(None if values is None else values.to(device) for values in cpu_batch)
    noise = noise.to(device)
    prompt_mask = build_length_mask(batch.frame_counts // 3, frame_count)
    times = torch.tensor(FLOW_TIMES, device=device)
    velocity = flow.build_field(batch, prompt_mask, noise, Guidance(0))(flow.sample_path(batch, noise, times), times)
    return velocity.cpu()[(batch.frame_mask & ~prompt_mask).cpu()]


def record_attention_calls(flow: ConditionalFlowMatching) -> tuple[Tensor, list[AttentionCall]]:
    """Return the result of `run_calibration_batch`, and the inputs and output of each attention layer."""
    calls = []

    def record_call(layer: nn.Module, arguments: tuple[Any, ...], output: Tensor) -> None:
        assert isinstance(layer, Attention)
        calls.append(AttentionCall(layer, arguments, output))

    hooks = [layer.register_forward_hook(record_call) for layer in flow.dit.modules() if isinstance(layer, Attention)]
    try:
        return run_calibration_batch(flow), calls
    finally:
        for hook in hooks:
            hook.remove()

"""Model FLOPs utilization (MFU), as the PaLM paper defines it (arXiv 2204.02311, appendix B)."""

from collections.abc import Sequence

import torch
from lightning.fabric.utilities.throughput import get_available_flops

from f5_lightning.model.dit import DiT

# GPUs that Lightning's table omits or misidentifies as an L4.
PEAK_FLOPS_BY_GPU = {"H200": 989e12, "L40S": 362e12, "L40": 181e12}


class FlopCounter:
    """Counts the DiT's forward and backward passes over unpadded frames, excluding the text encoder."""

    def __init__(self, dit: DiT) -> None:
        self._architecture = architecture = dit.architecture
        layers = [dit.input, dit.position, dit.blocks, dit.long_skip, dit.output]
        self._flops_per_patch = 6 * sum(
            weight.numel()
            for layer in layers
            if layer is not None
            for name, weight in layer.named_parameters()
            if weight.ndim > 1 and "modulation" not in name  # the modulation runs once per clip
        )
        attention_width = architecture.attention_heads * architecture.attention_head_size
        self._flops_per_attention_pair = 12 * architecture.depth * attention_width

    def count_flops(self, frame_counts: Sequence[int]) -> float:
        """Return the FLOPs of one batch whose clips have `frame_counts`."""
        patch_size = self._architecture.frames_per_token
        window_frames = self._architecture.window_frames
        pair_count = sum(count * min(count, window_frames or count) for count in frame_counts) / patch_size**2
        return self._flops_per_patch * sum(frame_counts) / patch_size + self._flops_per_attention_pair * pair_count


def get_peak_flops(device: torch.device) -> float | None:
    """Return the device's peak dense bfloat16 FLOPS, or None if it is unknown."""
    if device.type != "cuda":
        return None
    name = torch.cuda.get_device_name(device).removeprefix("NVIDIA ")
    return PEAK_FLOPS_BY_GPU.get(name) or get_available_flops(device, torch.bfloat16)

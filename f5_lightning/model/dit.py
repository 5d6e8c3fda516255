"""The diffusion transformer."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from f5_lightning.errors import InputError
from f5_lightning.model import layers
from f5_lightning.model.architecture import ModelConfig
from f5_lightning.model.attention import Attention, AttentionKernel, AttentionMask, compute_rotary_embedding
from f5_lightning.model.block_operations import BlockOperations, RotaryEmbedding, apply_modulation
from f5_lightning.model.masks import apply_mask, compute_mean_frame
from f5_lightning.model.pitch import BAND_COUNT, HarmonicComb
from f5_lightning.model.speaker import Speaker

# The maximum number of flow times x utterances per batch. For Base, their modulations take 140 MB.
MODULATION_BATCH_SIZE = 256


class Conditioning(NamedTuple):
    """Precomputed values that do not depend on the flow time."""

    embedded: Tensor  # [B, N, D]
    frame_mask: Tensor  # [B, T]
    patch_mask: Tensor  # [B, N]
    attention_mask: AttentionMask
    rotary_embedding: RotaryEmbedding
    speaker_embedding: Tensor | None  # [B, 1, D]
    spectrum: Tensor | None  # [B, 1, M]
    harmonics: HarmonicComb | None


class Modulations(NamedTuple):
    """Precomputed adaLN modulations for one flow time. They do not depend on the state."""

    blocks: Tensor  # [depth, B or 1, 1, 6D]
    output: Tensor  # [B or 1, 1, 2D]


class DiT(nn.Module):
    def __init__(self, mel_bins: int, text_size: int, architecture: ModelConfig, concatenates_patch_text: bool) -> None:
        """`text_size` is per frame. `concatenates_patch_text` concatenates a patch's text instead of averaging it."""
        super().__init__()
        self.architecture = architecture
        size = architecture.hidden_size
        patch_size = architecture.frames_per_token
        self.patch_width = patch_size * mel_bins
        self.concatenates_patch_text = concatenates_patch_text
        self.residual_dtype = torch.float32
        """The dtype of the residual stream, with or without autocast."""
        self.time_embedding = layers.TimeEmbedding(size)
        patch_text_size = patch_size * text_size if self.concatenates_patch_text else text_size
        self.input = nn.Linear(2 * self.patch_width + patch_text_size, size)  # noisy mel, prompt mel, text
        self.position = None if architecture.block_kernel_size else layers.ConvolutionalPosition(size)
        self.blocks = nn.ModuleList(_build_block(architecture) for _ in range(architecture.depth))
        self.long_skip = nn.Linear(2 * size, size, bias=False) if architecture.long_skip_connection else None
        self.output_modulation = layers.zero_initialize(nn.Linear(size, 2 * size))
        harmonics_size = patch_size * BAND_COUNT if architecture.pitch else 0
        self.output = layers.zero_initialize(nn.Linear(size, self.patch_width + harmonics_size))
        self.voice = nn.Linear(mel_bins, size) if architecture.voice_summary is True else None

    def set_attention_kernel(self, kernel: AttentionKernel | None) -> None:
        """With `kernel=None`, attention uses `scaled_dot_product_attention` with a dense mask."""
        for module in self.blocks.modules():
            if isinstance(module, Attention):
                module.kernel = kernel

    def set_operations(self, operations: BlockOperations) -> None:
        for module in self.blocks.modules():
            if isinstance(module, Attention | layers.DiTBlock):
                module.operations = operations

    def build_conditioning(
        self,
        mel: Tensor,
        prompt_mask: Tensor,
        text: Tensor,
        frame_mask: Tensor,
        speaker: Speaker | None = None,
        harmonics: HarmonicComb | None = None,
    ) -> Conditioning:
        """Embed the frames of `mel` [B, T, M] in `prompt_mask` [B, T], and the encoded `text` [B, T, E]."""
        patch_size = self.architecture.frames_per_token
        patch_mask = frame_mask[:, ::patch_size]
        prompt_mask = prompt_mask & frame_mask
        speaker_embedding = None if self.voice is None else self.voice(compute_mean_frame(mel, prompt_mask))
        spectrum = None
        if speaker is not None:
            # The network operates relative to the speaker's mean spectrum, so it generalizes to unseen spectra.
            speaker_embedding = speaker.embedding
            spectrum = speaker.spectrum
            mel = mel - spectrum
        text = self._split_patches(text, frame_mask)
        text = text.flatten(2) if self.concatenates_patch_text else text.mean(dim=2)
        features = torch.cat([self._split_patches(mel, prompt_mask).flatten(2), text], dim=-1)
        embedded = functional.linear(features, self.input.weight[:, self.patch_width :], self.input.bias)
        if speaker_embedding is not None:
            embedded = embedded + speaker_embedding
        window = self.architecture.window_frames
        window_radius = None if window is None else window // patch_size // 2
        attention_mask = AttentionMask.from_padding_mask(patch_mask, window_radius)
        rotary_embedding = compute_rotary_embedding(patch_mask.shape[1], self.architecture, mel.device)
        return Conditioning(
            embedded, frame_mask, patch_mask, attention_mask, rotary_embedding, speaker_embedding, spectrum, harmonics
        )

    def compute_modulations(self, times: Tensor, conditioning: Conditioning) -> Iterator[Modulations]:
        """Precompute the adaLN modulations for `times` [K, B or 1] in batches.

        The modulation layers hold 40% of F5's parameters, which are then read once for many steps.
        """
        row_count = (
            times.shape[1] if conditioning.speaker_embedding is None else conditioning.speaker_embedding.shape[0]
        )
        for group in times.split(max(1, MODULATION_BATCH_SIZE // row_count)):
            embedded = self._embed_time(group, conditioning.speaker_embedding)
            blocks = torch.stack([block.modulation(embedded) for block in self._get_blocks()], dim=1)
            yield from map(Modulations, blocks.unbind(), self.output_modulation(embedded).unbind())

    def forward(
        self,
        noisy: Tensor,
        time: Tensor,
        conditioning: Conditioning,
        states: list[Tensor] | None = None,
        modulations: Modulations | None = None,
    ) -> Tensor:
        """The prediction [B, T, M] for `noisy` [B, T, M] at the times `time` [B]. `states` gets each block's output."""
        embedded, frame_mask, mask, attention_mask, rotary_embedding, speaker_embedding, spectrum, harmonics = (
            conditioning
        )
        if spectrum is not None:
            noisy = noisy - time[:, None, None] * spectrum
        if modulations is None:
            time = self._embed_time(time, speaker_embedding)
        patches = self._split_patches(noisy, frame_mask).flatten(2)
        hidden = embedded + functional.linear(patches, self.input.weight[:, : self.patch_width])
        if self.position is not None:
            hidden = hidden + self.position(hidden, mask)
        hidden = hidden.to(self.residual_dtype)
        skip_input = hidden
        for index, block in enumerate(self._get_blocks()):
            # Training computes each modulation lazily, so DDP overlaps its all-reduce with earlier blocks' backward.
            modulation = block.modulation(time) if modulations is None else modulations.blocks[index]
            if self.architecture.checkpoint_activations and self.training:
                hidden = checkpoint(
                    block, hidden, modulation, mask, attention_mask, rotary_embedding, use_reentrant=False
                )
            else:
                hidden = block(hidden, modulation, mask, attention_mask, rotary_embedding)
            if states is not None:
                states.append(hidden)
        if self.long_skip is not None:
            hidden = self.long_skip(torch.cat([hidden, skip_input], dim=-1))
        modulation = self.output_modulation(time) if modulations is None else modulations.output
        output = self.output(apply_modulation(hidden, *modulation.chunk(2, dim=-1)))
        frame_size = self.output.out_features // self.architecture.frames_per_token
        output = output.reshape(len(noisy), -1, frame_size)[:, : noisy.shape[1]].to(noisy.dtype)
        if harmonics is not None:
            output = output[..., :-BAND_COUNT] + harmonics.scale_bands(output[..., -BAND_COUNT:])
        return output if spectrum is None else output + spectrum

    def _get_blocks(self) -> Iterable[layers.DiTBlock]:
        return cast("Iterable[layers.DiTBlock]", self.blocks)

    def _embed_time(self, time: Tensor, speaker_embedding: Tensor | None) -> Tensor:
        embedded = self.time_embedding(time)
        return functional.silu(embedded if speaker_embedding is None else embedded + speaker_embedding)

    def _split_patches(self, frames: Tensor, mask: Tensor) -> Tensor:
        """[B, T, C] to [B, N, frames per token, C], zero outside `mask`."""
        patch_size = self.architecture.frames_per_token
        padded = functional.pad(apply_mask(frames, mask), (0, 0, 0, -frames.shape[1] % patch_size))
        return padded.unflatten(1, (-1, patch_size))


def _build_block(architecture: ModelConfig) -> nn.Module:
    if architecture.block is None:
        return layers.DiTBlock(architecture)
    block = architecture.block.instantiate_target("block", architecture)
    if not isinstance(block, nn.Module) or not callable(getattr(block, "modulation", None)):
        raise InputError(
            f"model.block: {architecture.block.target} must be an nn.Module with a `modulation` submodule. "
            "Subclass DiTBlock, or see docs/extending.md."
        )
    return block

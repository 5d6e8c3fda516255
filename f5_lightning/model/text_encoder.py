"""Token ids to vectors, through ConvNeXt V2 blocks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from f5_lightning.model.architecture import ModelConfig
from f5_lightning.model.attention import compute_position_angles
from f5_lightning.model.block_operations import EPSILON
from f5_lightning.model.layers import apply_convolution
from f5_lightning.model.masks import apply_mask, build_length_mask

FILLER = 0
"""The embedding row for positions without text. Token i has row i + 1."""
KERNEL_SIZE = 7


class ConvNeXtBlock(nn.Module):
    def __init__(self, size: int, kernel_size: int = KERNEL_SIZE) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(size, size, kernel_size, padding=kernel_size // 2, groups=size)
        self.norm = nn.LayerNorm(size, eps=EPSILON)
        self.expand = nn.Linear(size, 2 * size)
        self.response_scale = nn.Parameter(torch.zeros(1, 1, 2 * size))
        self.response_shift = nn.Parameter(torch.zeros(1, 1, 2 * size))
        self.contract = nn.Linear(2 * size, size)

    def forward(self, hidden: Tensor, mask: Tensor, repeats: Tensor | None = None) -> Tensor:
        """`repeats` [B, T] is the number of identical positions that each position represents in the response norm."""
        mixed = apply_convolution(self.depthwise, apply_mask(hidden, mask))
        expanded = functional.gelu(self.expand(self.norm(mixed)))
        # Global response normalization reduces over the sequence, so padding must be masked.
        weighted = apply_mask(expanded, mask) if repeats is None else expanded * repeats[..., None].sqrt()
        response = torch.linalg.vector_norm(weighted, dim=1, keepdim=True, dtype=torch.float32)
        response = response / (response.mean(dim=-1, keepdim=True) + EPSILON)
        normalized = torch.addcmul(self.response_shift, expanded, 1 + self.response_scale * response)
        return hidden + self.contract(normalized)


class TextEncoder(nn.Module):
    def __init__(self, vocabulary_size: int, size: int, architecture: ModelConfig) -> None:
        super().__init__()
        table = torch.empty(vocabulary_size + 1, size)
        # `normal_` on the meta device would import the compiler, which takes longer than loading a model.
        self.embedding = nn.Embedding.from_pretrained(table if table.is_meta else table.normal_(), freeze=False)
        self.blocks = nn.ModuleList(ConvNeXtBlock(size) for _ in range(architecture.convolution_layers))
        self.zero_filler = architecture.text_mask_padding

    def encode_tokens(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """Return [B, L, E] for length regulation. It has no position encoding, so it generalizes to long texts."""
        mask = build_length_mask(lengths, ids.shape[1])
        hidden = self.embedding((ids + 1).where(mask, FILLER))
        for block in self.blocks:
            hidden = block(hidden, mask)
        return hidden

    def encode_padded_text(self, ids: Tensor, lengths: Tensor, frame_mask: Tensor, drop_text: Tensor) -> Tensor:
        """[B, T, E], as in F5: the text from the first frame, then filler. `drop_text` [B] makes it all filler."""
        frames = frame_mask.shape[1]
        # With zeroed filler, positions more than a kernel radius past the text are identical, so one represents all.
        # Synthesis keeps every frame, so that its shapes do not depend on the text.
        length = ids.shape[1] + KERNEL_SIZE // 2 + 1
        if not (self.training and self.zero_filler and self.blocks and length < frames):
            return self._encode_frames(ids, lengths, frame_mask, drop_text)
        repeats = torch.cat([frame_mask[:, : length - 1], frame_mask[:, length - 1 :].sum(dim=1, keepdim=True)], dim=1)
        encoded = self._encode_frames(ids, lengths, frame_mask[:, :length], drop_text, repeats.float())
        return functional.pad(encoded, (0, 0, 0, frames - length))

    def _encode_frames(
        self, ids: Tensor, lengths: Tensor, frame_mask: Tensor, drop_text: Tensor, repeats: Tensor | None = None
    ) -> Tensor:
        frames = frame_mask.shape[1]
        has_text = build_length_mask(lengths, frames)
        rows = functional.pad(ids + 1, (0, frames))[:, :frames]
        hidden = self.embedding(rows.where(has_text & ~drop_text[:, None], FILLER))
        if not self.blocks:
            return hidden
        angles = compute_position_angles(frames, hidden.shape[-1], ids.device)
        hidden = hidden + torch.cat([angles.cos(), angles.sin()], dim=-1)
        # Dropped text keeps its length here. The published weights were trained with this unconditional input.
        output_mask = has_text if self.zero_filler else frame_mask
        for block in self.blocks:
            hidden = block(apply_mask(hidden, output_mask), frame_mask, repeats)
        return apply_mask(hidden, output_mask)

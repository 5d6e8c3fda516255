"""`DiscreteSSLTokenizer`: SpeechBrain's ids for speech units, computed on whole tensors."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from f5_lightning.errors import InputError

FIRST_CODE_POINT = ord("a")


class ShapeError(InputError, AssertionError):
    """SpeechBrain's callers catch an AssertionError here."""


class DiscreteSSLTokenizer:
    """`num_clusters` has the number of units in each column."""

    def __init__(self, num_clusters: Sequence[int]) -> None:
        if isinstance(num_clusters, int) or min(num_clusters, default=0) < 1:
            raise InputError(f"num_clusters must list a count above 0 for each layer, but is {num_clusters}.")
        self.num_clusters = list(num_clusters)

    def textify(self, tokens: Tensor | Sequence[Sequence[int]]) -> list[str]:
        """One string for each row of `tokens` [B, T]: unit 0 is "a", and units are separated by spaces."""
        rows = (torch.as_tensor(row).long() + FIRST_CODE_POINT for row in tokens)
        return [" ".join(map(chr, row.tolist())) for row in rows]

    def encode(
        self,
        input: Tensor,
        SSL_layers: Sequence[int] = (7,),
        deduplicates: Sequence[bool] = (False,),
        bpe_tokenizers: Sequence[Any] = (None,),
    ) -> Tensor:
        """The ids [B, T', N] of the units [B, T, N], padded with 0. Each list has one entry for each column."""
        self._check_shapes(input, SSL_layers, deduplicates, bpe_tokenizers)
        self._check_units(input, SSL_layers)
        self._check_ids_are_distinct(SSL_layers, bpe_tokenizers)
        offsets = [layer * count for layer, count in zip(SSL_layers, self.num_clusters, strict=True)]
        first_ids = torch.tensor(offsets, device=input.device) + 1
        ids = _collapse_repeats(input.long(), deduplicates, first_ids) if any(deduplicates) else input + first_ids
        if all(model is None for model in bpe_tokenizers):
            return ids
        rows: list[Tensor] = []
        for column, offset, subwords in zip(ids.unbind(2), offsets, bpe_tokenizers, strict=True):
            unpadded = [row[row > 0] for row in column]
            rows += unpadded if subwords is None else self._encode_subwords(unpadded, offset, subwords)
        padded = pad_sequence(rows, batch_first=True)  # [N * B, T']
        by_column = padded.unflatten(0, (len(offsets), -1))  # [N, B, T']
        return by_column.permute(1, 2, 0).contiguous()

    def _encode_subwords(self, rows: list[Tensor], offset: int, subwords: Any) -> list[Tensor]:
        units = [(row - offset - 1).tolist() for row in rows]
        pieces = subwords.encode(self.textify(units))
        if offset == 0 and any(0 in row for row in pieces):
            raise InputError("On layer 0, piece 0 would look like padding. Train the subwords on every unit.")
        return [rows[0].new_tensor(row) + offset for row in pieces]

    def _check_shapes(
        self, units: Tensor, layers: Sequence[int], deduplicates: Sequence[bool], subwords: Sequence[Any]
    ) -> None:
        if units.ndim != 3 or not units.numel() or units.is_floating_point():
            raise ShapeError(f"The units must be integers [batch, frames, layers], but are {list(units.shape)}.")
        lists: dict[str, Sequence[Any]] = {
            "SSL_layers": layers,
            "deduplicates": deduplicates,
            "bpe_tokenizers": subwords,
            "num_clusters": self.num_clusters,
        }
        for name, values in lists.items():
            if len(values) != units.shape[2]:
                raise ShapeError(f"The units have {units.shape[2]} column(s), but {name} has {len(values)} entries.")
        if min(layers) < 0:
            raise InputError(f"SSL_layers count from 0, but one is {min(layers)}.")

    def _check_units(self, units: Tensor, layers: Sequence[int]) -> None:
        min_unit, max_unit = units.aminmax()
        if min_unit >= 0 and max_unit < min(self.num_clusters):
            return  # one pass over all columns is much faster than one over each
        for column, layer, count in zip(units.unbind(2), layers, self.num_clusters, strict=True):
            min_unit, max_unit = column.aminmax()
            if min_unit < 0 or max_unit >= count:
                raise InputError(f"Layer {layer} has units from {min_unit} to {max_unit}, outside 0 to {count - 1}.")

    def _check_ids_are_distinct(self, layers: Sequence[int], subwords: Sequence[Any]) -> None:
        id_ranges = []
        for layer, count, model in zip(layers, self.num_clusters, subwords, strict=True):
            offset = layer * count
            if model is None:
                id_ranges.append((offset + 1, offset + 1 + count, layer))
            else:
                id_ranges.append((offset, offset + model.get_piece_size(), layer))
        for (_, end, layer), (start, _, other_layer) in combinations(sorted(id_ranges), 2):
            if start < end:
                raise InputError(
                    f"Layers {layer} and {other_layer} would share ids from {start}. Give all layers one number of "
                    "clusters and no more subwords than that, or encode each alone."
                )


def _collapse_repeats(units: Tensor, deduplicates: Sequence[bool], first_ids: Tensor) -> Tensor:
    """The ids [B, T', N] of `units` [B, T, N], with each run of equal units collapsed to one frame.

    A frame's output index is the number of changes before it. A run's units are equal, so write order is irrelevant.
    """
    size, frames, columns = units.shape
    # The columns are concatenated, since one long scatter is much faster than many short ones.
    column_starts = frames * torch.arange(columns, device=units.device)
    output_indices = torch.empty_like(units)
    output_indices[:, 0] = column_starts
    torch.ne(units[:, 1:], units[:, :-1], out=output_indices[:, 1:])
    if not all(deduplicates):
        keeps_repeats = [not deduplicate for deduplicate in deduplicates]
        output_indices[:, 1:, keeps_repeats] = 1
    output_indices.cumsum_(dim=1)
    # Unwritten positions hold `-first_ids`, so adding `first_ids` gives 0, the padding id.
    packed = (-first_ids)[:, None].expand(size, -1, frames).contiguous()  # [B, N, T]
    packed.flatten(1).scatter_(1, output_indices.flatten(1), units.flatten(1))
    max_length = int((output_indices[:, -1] - column_starts).max()) + 1
    ids = units.new_empty(size, max_length, columns)
    return torch.add(packed[..., :max_length].mT, first_ids, out=ids)

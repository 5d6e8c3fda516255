"""Training, validation and test splits. A clip stays in the split that an earlier preparation assigned."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from f5_lightning.data.selection import compute_held_out_count
from f5_lightning.data.transcripts import tokenize_clip
from f5_lightning.preparation.audit import Audit
from f5_lightning.preparation.prepared_directory import SPLITS
from f5_lightning.text.tokenizer import Tokenizer
from f5_lightning.text.vocabulary import describe_symbols

TRAIN, VALID, TEST = range(len(SPLITS))


class OutputLocations:
    """The file and line that each kept row has in the output."""

    def __init__(self, audit: Audit, splits: NDArray[np.uint8]) -> None:
        self.splits = splits
        self._directory = audit.config.output
        self._line_numbers = np.zeros(len(splits), np.int64)
        for split_index in range(len(SPLITS)):
            members = audit.kept & (splits == split_index)
            self._line_numbers[members] = np.arange(1, members.sum() + 1)

    def __getitem__(self, index: int) -> str:
        return f"{self._directory / SPLITS[self.splits[index]]}.tsv:{self._line_numbers[index]}"


def assign_splits(
    audit: Audit, previous_id_hashes: Mapping[str, NDArray[np.uint64]], tokenizer: Tokenizer
) -> NDArray[np.uint8]:
    """Return each clip's index in `SPLITS`. Afterwards `audit.symbols` counts only the training clips."""
    hashes = audit.clips.arrays["id_hashes"]
    splits = np.array(audit.clips.arrays["parts"])
    if not (audit.kept & (splits == TRAIN)).any():  # the source has only a validation or test set
        splits[:] = TRAIN
    is_new = np.ones(len(splits), bool)
    for split_index, name in enumerate(SPLITS):
        was_in_split = np.isin(hashes, previous_id_hashes[name])
        splits[was_in_split] = split_index
        is_new[was_in_split] = False
    for _, clip in audit.iter_kept_rows(splits != TRAIN):
        audit.symbols.subtract(tokenize_clip(clip, tokenizer))
    audit.symbols = +audit.symbols
    for index, clip in audit.iter_kept_rows(splits == VALID):
        tokens = Counter(tokenize_clip(clip, tokenizer))
        unseen = Counter({token: occurrences for token, occurrences in tokens.items() if token not in audit.symbols})
        if unseen and audit.clips.arrays["parts"][index] == VALID:
            audit.drop_row("unseen symbol", index, f"no training clip has its {describe_symbols(unseen)}")
        elif unseen:
            splits[index] = TRAIN
            audit.symbols.update(tokens)

    requested_count = audit.config.valid_clips
    count = int(np.count_nonzero(audit.kept & (splits != TEST)))
    held_out = int(np.count_nonzero(audit.kept & (splits == VALID)))
    has_predefined_split = (audit.clips.arrays["parts"] == VALID).any() and held_out
    target_count = 0 if has_predefined_split else compute_held_out_count(count)
    if requested_count is not None:
        target_count = min(requested_count, count // 2)
    # A clip that a run may have trained on is held out only if `valid_clips` is set or the validation set is empty.
    candidates = np.flatnonzero(
        audit.kept & (splits == TRAIN) & (is_new | (requested_count is not None or not held_out))
    )
    is_flagged = np.isin(candidates, list(audit.flagged))  # a wrong transcript would distort the validation loss
    for index in candidates[np.lexsort((hashes[candidates], is_flagged, ~is_new[candidates]))]:
        if held_out >= target_count:
            break
        tokens = Counter(tokenize_clip(audit.clips[index], tokenizer))
        if all(audit.symbols[token] > occurrences for token, occurrences in tokens.items()):
            audit.symbols.subtract(tokens)
            splits[index] = VALID
            held_out += 1
    return splits

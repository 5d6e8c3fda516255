"""SentencePiece models, serialized as bytes so that a checkpoint can store them."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from f5_lightning.errors import InputError

MAX_TRAINING_TEXTS = 1_000_000


def train_bpe(texts: Iterable[str], size: int, special_tokens: Sequence[str], **options: Any) -> bytes:
    """Train a model of at most `size` pieces that does not normalize characters or split `special_tokens`."""
    import sentencepiece

    samples = _subsample_texts(texts)
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(samples),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            user_defined_symbols=list(special_tokens),
            bos_id=-1,
            eos_id=-1,
            minloglevel=2,
            **options,
        )
    except (RuntimeError, ValueError) as error:
        # Strip SentencePiece's source location prefix and its trailing advice, which names its own flags.
        _, _, message = str(error).rpartition("] ")
        reason, _, _ = message.partition(" Increase")
        raise InputError(f"Cannot train {size} BPE pieces: {reason} Raise bpe_size, or check the texts.") from error
    return model.getvalue()


def _subsample_texts(texts: Iterable[str]) -> list[str]:
    """Subsample with a fixed stride rather than randomly, so that every rank of a run trains the same model."""
    samples = []
    stride = 1
    for index, text in enumerate(texts):
        if index % stride == 0:
            samples.append(text)
        if len(samples) > MAX_TRAINING_TEXTS:
            samples = samples[::2]
            stride *= 2
    return samples


def read_bpe(path: Path) -> bytes:
    try:
        model = path.read_bytes()
        load_bpe(model)
    except (OSError, RuntimeError, ValueError) as error:
        reason = getattr(error, "strerror", "it is not a SentencePiece model")
        raise InputError(f"{path}: cannot read the bpemodel: {reason}.") from error
    return model


def load_bpe(model: bytes) -> Any:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    processor.LoadFromSerializedProto(model)
    return processor

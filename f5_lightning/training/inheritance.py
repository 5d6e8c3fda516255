"""The settings that a fine-tune inherits from its base, unless the user overrides them."""

import logging
import shlex
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import regex

from f5_lightning.checkpoint.spec import ModelSpec, Sampling
from f5_lightning.data.manifest import Clip, read_manifest
from f5_lightning.errors import InputError, format_list
from f5_lightning.model.architecture import NetworkConfig
from f5_lightning.settings import Settings
from f5_lightning.text.pinyin import TokenizerRule, get_tokenizer_rule, text_to_pinyin
from f5_lightning.text.symbols import UNITS_PREFIX
from f5_lightning.text.text_config import TextConfig
from f5_lightning.text.tokenizer import Tokenizer
from f5_lightning.training.compatibility import diff_settings
from f5_lightning.training.config import TrainConfig

TOKENIZER_KEYS = {"token_type", "g2p", "g2p_engines", "bpemodel", "bpe_size", "delimiter", "symbols", "units"}
CLEANER_KEYS = {"cleaners", "language_cleaners", "dataset_cleaners"}
SAMPLE_CLIP_COUNT = 2000
MAX_CORRUPTED_FRACTION = 0.02
_NON_ASCII_LETTER = regex.compile(r"[^\P{L}\x00-\x7f]")
log = logging.getLogger(__name__)


def inherit_settings(config: TrainConfig, base: ModelSpec, is_resumed: bool) -> TrainConfig:
    """If `is_resumed`, `base` is the run's own checkpoint, in which these settings are already resolved."""
    _check_block_is_configured(config, base)
    changes: dict[str, Any] = {}
    # Fine-tuning undoes distillation, so a student's step count and guidance are not inherited.
    sampling = Sampling(sway=base.sampling.sway, speed=base.sampling.speed) if base.distilled else base.sampling
    for key, inherited in (("model", base.architecture), ("audio", base.mel), ("sampling", sampling)):
        changes[key] = inherited.model_copy(update=_get_explicit_fields(getattr(config, key)))
    immutable_settings = [
        {"model": model.dump_groups(NetworkConfig), "audio": mel.to_dict()}
        for model, mel in ((base.architecture, base.mel), (changes["model"], changes["audio"]))
    ]
    conflicts = diff_settings(immutable_settings[0], immutable_settings[1])
    if conflicts and not is_resumed:
        raise InputError(
            f"{config.init_from} was trained with other settings. Leave these out:\n{format_list(conflicts)}"
        )
    for key, section in changes.items():  # `model_copy` runs no validator
        section.from_dict(section.to_dict(), f"these {key} settings with those of {config.init_from}")

    if base.architecture.needs_logit_normal_times and "time_logit_mean" not in config.recipe.model_fields_set:
        changes["recipe"] = config.recipe.model_copy(update={"time_logit_mean": "auto"})
    return config.model_copy(update=changes | {"text": _inherit_text_config(config, base, is_resumed)})


def _check_block_is_configured(config: TrainConfig, base: ModelSpec) -> None:
    """A custom block is never inherited, because importing it runs code that only the checkpoint names."""
    block = base.architecture.block
    if block and not config.model.block:
        overrides = [f"+model.block.{key}={value}" for key, value in block.to_dict().items()]
        raise InputError(
            f"{config.init_from} has a custom block, and importing it runs code. If you trust it, add: "
            + shlex.join(overrides)
        )


def _get_explicit_fields(settings: Settings) -> dict[str, Any]:
    return {key: getattr(settings, key) for key in settings.model_fields_set}


def _inherit_text_config(config: TrainConfig, base: ModelSpec, is_resumed: bool) -> TextConfig:
    explicit = _get_explicit_fields(config.text)
    # The base's languages are retained, so the corpus's language must be set explicitly to be the default.
    language = None if is_resumed else _find_common_language(config.data.train_manifest)
    if language:
        explicit = {"language": language} | explicit
    replaced = set(explicit)
    if replaced & TOKENIZER_KEYS:
        replaced |= TOKENIZER_KEYS
    inherited = {key: value for key, value in base.text.config.items() if key not in replaced}
    stored = base.text.model_copy(update={"config": inherited})
    tokenizer = Tokenizer.from_state(stored)  # rejects plugins that only the base names
    if not is_resumed:
        clips = list(islice(read_manifest(config.data.train_manifest), SAMPLE_CLIP_COUNT))
        if base.text.codebook or clips[0].text.startswith(UNITS_PREFIX):
            incompatible_keys = set() if clips[0].text.startswith(UNITS_PREFIX) else TOKENIZER_KEYS
        else:
            incompatible_keys = _find_incompatible_keys(tokenizer, clips, base.tokens, set(inherited))
        inherited = {key: value for key, value in inherited.items() if key not in incompatible_keys}
    if inherited.get("token_type") == "bpe" and not inherited.get("bpe_size"):
        inherited["bpe_size"] = len(base.tokens)  # the base's BPE model is reused
    return TextConfig.from_dict(inherited | explicit, "the text settings")


def _find_common_language(manifest: Path) -> str | None:
    """Return the language label common to all clips, if there is one and it is a valid `text.language`."""
    labels = (clip.language for clip in read_manifest(manifest))
    first = next(labels, "")
    if not regex.fullmatch(r"[A-Za-z0-9_-]+", first):
        return None
    return first if all(label == first for label in labels) else None


def _find_incompatible_keys(
    tokenizer: Tokenizer, clips: list[Clip], base_tokens: tuple[str, ...], inherited: set[str]
) -> set[str]:
    """Return the keys of the base's text settings that would corrupt the new corpus's transcripts."""

    def find_example(is_corrupted: Callable[[str], Any]) -> str | None:
        matches = [clip.text for clip in clips if is_corrupted(clip.text)]
        return min(matches, key=len)[:80] if len(matches) > MAX_CORRUPTED_FRACTION * len(clips) else None

    def drops_non_ascii_letters(text: str) -> bool:
        return bool(_NON_ASCII_LETTER.search(text)) and not _NON_ASCII_LETTER.search(config.normalize(text))

    config = tokenizer.config
    letters = set("".join(base_tokens).lower())
    incompatible_keys = set()
    g2p = config.to_dict()["g2p"]
    text = find_example(drops_non_ascii_letters)
    if text:
        log.warning("The base's cleaners convert %r to %r, so this run disables them.", text, config.normalize(text))
        incompatible_keys |= CLEANER_KEYS
    has_new_letters = find_example(lambda text: set(_NON_ASCII_LETTER.findall(text.lower())) - letters)
    if config.language and has_new_letters:
        log.warning(
            "%r does not look like the base's language, %s. Set text.language.", has_new_letters, config.language
        )
        incompatible_keys.add("language")
    rule = get_tokenizer_rule(g2p)
    if rule:
        text = find_example(lambda text: _is_corrupted_by_pinyin(text, rule))
    else:  # other phonemizers and BPE are specific to the base's language, but espeak uses each clip's label
        supports_language = g2p == "espeak_ng" and all(clip.language or "language" not in inherited for clip in clips)
        text = has_new_letters if config.token_type in ("phn", "bpe") and not supports_language else None
    if text:
        result_description = f" into {''.join(text_to_pinyin(text, rule=rule))!r}" if rule else ""
        log.warning(
            "The base's tokenizer would corrupt %r%s, so this run uses one token for each character.",
            text,
            result_description,
        )
        incompatible_keys |= TOKENIZER_KEYS
    return incompatible_keys


def _is_corrupted_by_pinyin(text: str, rule: TokenizerRule) -> bool:
    """The rule 1.1.22 puts spaces inside accented words. Both rules read Japanese kanji as Mandarin."""
    if regex.search(r"[\p{Hiragana}\p{Katakana}]", text):
        return True
    words = regex.findall(r"[^\P{L}\p{Han}][\p{M}[^\P{L}\p{Han}]]*", text, flags=regex.V1)
    return any(" " in text_to_pinyin(word, rule=rule) for word in words if not word.isascii())

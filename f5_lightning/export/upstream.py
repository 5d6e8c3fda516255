"""The requirements of upstream's tools on an exported model, and where they would treat it differently."""

import torch
from torch import Tensor

from f5_lightning.audio.mel_settings import MelSettings
from f5_lightning.checkpoint.spec import ModelSpec
from f5_lightning.errors import InputError
from f5_lightning.text.pinyin import TokenizerRule, get_tokenizer_rule, text_to_pinyin
from f5_lightning.text.vocabulary import Vocabulary

MAX_LISTED_SYMBOLS = 30
UPSTREAM_RULE: TokenizerRule = "1.2.2"
_WHITESPACE_CLEANERS = ("collapse_whitespace", "strip_text")


def check_upstream_compatibility(spec: ModelSpec) -> None:
    unsupported = [f"model.{key}" for key in spec.architecture.list_turbo_options()]
    if spec.architecture.block:
        unsupported.append("model.block")
    for key, value in spec.mel:
        if key != "kind" and value != getattr(MelSettings(), key):
            unsupported.append(f"audio.{key}={value}")
    if spec.text.codebook:
        unsupported.append("text.units")
    if spec.distilled:
        unsupported.append("distilled steps")
    if unsupported:
        raise InputError(
            f"Upstream cannot run a model with {', '.join(unsupported)}. Export it without --format upstream."
        )


def move_space_token_first(spec: ModelSpec, embedding: Tensor) -> tuple[ModelSpec, Tensor]:
    """Upstream requires a literal space as token 0, and maps every unknown symbol to that id."""
    space = Vocabulary(spec.tokens, spec.text.config.get("space_symbol", "<space>")).space_id
    if space is None:
        raise InputError(
            "Upstream needs a space among the tokens, and this model has none. Leave out --format upstream."
        )
    others = [index for index in range(len(spec.tokens)) if index != space]
    tokens = (" ", *(spec.tokens[index] for index in others))
    rows = torch.tensor([-1, space, *others]) + 1  # row 0 is the filler's
    return spec.model_copy(update={"tokens": tokens}), embedding[rows]


def list_text_differences(spec: ModelSpec) -> list[str]:
    """Return a sentence for each way in which upstream would encode a text to different ids."""
    return [note for note in (_describe_tokenizer_difference(spec), _describe_unapplied_rules(spec)) if note]


def _describe_tokenizer_difference(spec: ModelSpec) -> str | None:
    config = spec.text.config
    g2p = config.get("g2p")
    rule = get_tokenizer_rule(g2p)
    if rule == UPSTREAM_RULE:
        return None
    if rule:
        return (
            f"This model was trained with the tokenizer rule of upstream {rule}, which makes 'well-known' into "
            f"'well- known'. Upstream {UPSTREAM_RULE} omits such spaces. For identical ids, use f5-tts {rule}, or pass "
            "CFM.sample the tokens that `f5-lightning text` shows."
        )
    if not g2p and config.get("token_type", "char") == "char":
        return _describe_character_difference(spec.tokens)
    return (
        f"Upstream's tokeniser would give other ids than this model's {g2p or config['token_type']} "
        "for every text. There, pass CFM.sample the tokens that `f5-lightning text` shows."
    )


def _describe_character_difference(tokens: tuple[str, ...]) -> str | None:
    """Upstream applies its pinyin conversion to every text, so each character is tested inside a short word."""
    characters = [token for token in tokens if len(token) == 1]
    letters = [character for character in characters if character.isalpha()]
    letters = [letter for letter in letters if letter.isascii()] or letters
    padding = 2 * letters[0] if letters else ""
    probes = {character: padding + character + padding for character in characters}
    outputs = {character: text_to_pinyin(probe, rule=UPSTREAM_RULE) for character, probe in probes.items()}
    changed = [character for character, probe in probes.items() if outputs[character] != list(probe)]
    if not changed:
        return None
    example = probes[changed[0]]
    return (
        "Upstream's tokeniser would give other ids than this model learnt, around "
        f"{' '.join(changed[:MAX_LISTED_SYMBOLS])}: it makes {example!r} into "
        f"{''.join(outputs[changed[0]])!r}. There, pass CFM.sample a list of characters instead."
    )


def _describe_unapplied_rules(spec: ModelSpec) -> str | None:
    config = spec.text.config
    rules = [name for name in config.get("cleaners", []) if name not in _WHITESPACE_CLEANERS]
    rules += [key for key, value in config.items() if value and key.endswith(("to_replace", "_cleaners"))]
    if any(spec.text.languages):
        rules.append("numbers in words")
    if spec.text.lexicons:
        rules.append("lexicons")
    if not rules:
        return None
    return f"Upstream does not apply this model's text rules ({', '.join(rules)}). Apply them first."

"""Golden outputs of the reference implementations. Each test's `overrides` lists the intentional differences."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from f5_lightning import InputError, TextConfig, create_token_list
from f5_lightning.text.chunking import Boundaries, split_text
from f5_lightning.text.frontend import TextFrontend, build_token_list
from f5_lightning.text.pinyin import text_to_pinyin
from f5_lightning.text.tokenizer import Tokenizer
from f5_lightning.text.vocabulary import Vocabulary

GOLDENS = Path(__file__).parents[1] / "data" / "text"
RAISES_ERROR = object()


def load_golden(name):
    return json.loads((GOLDENS / f"{name}.json").read_text(encoding="utf-8"))


def parametrize_cases(name):
    numbered = [case | {"number": index} for index, case in enumerate(load_golden(name)["cases"])]
    return pytest.mark.parametrize("case", numbered, ids=lambda case: case.get("name", str(case["number"])))


def check_case(case, compute, overrides):
    """`overrides` maps a case's name or number to the expected result that replaces the golden output."""
    golden = case.get("expected", RAISES_ERROR)
    expected = overrides.get(case.get("name", case["number"]), golden)
    assert expected != golden or case.get("name", case["number"]) not in overrides, (
        "the override equals the golden output"
    )
    if expected is RAISES_ERROR:
        with pytest.raises(ValueError):
            compute()
    else:
        assert compute() == expected


def resolve_model_path(config):
    return config | ({"bpemodel": GOLDENS / config["bpemodel"]} if "bpemodel" in config else {})


@parametrize_cases("token_lists")
def test_token_lists(case, tmp_path):
    overrides = {
        # A negative index before the start is rejected, not wrapped around.
        "negative_past_start": RAISES_ERROR,
        # An added symbol that is also in the text is listed once, at its configured index.
        "special_also_in_text": ["a", "b", "c", "!"],
        "nonsplit_seen": ["<blank>", "<unk>", "<laugh>", "<space>", *"osnwealt[i]dhy", "<sos/eos>"],
        # The size counts every added symbol.
        "nonsplit_and_size": ["<blank>", "<unk>", "<space>", "<sos/eos>", "<sc>"],
        # There are no empty tokens.
        "word_delimiter": ["red", "green", "blue", "red apple"],
        "phn_pre_split": ["L", "OW1", "D", "HH", "AH0", " ", "W", "ER1", "T", "AY1"],
        # The space is always first.
        "builder_without_space": [" ", "!", "a", "b", "c"],
        # Text is NFC with plain spaces by default.
        "no_unicode_normalisation": ["a", "é", "<space>", *"cfnïveÉt🙂"],
    }
    (tmp_path / "m.tsv").write_bytes(load_golden("token_lists")["manifests"][case["manifest"]].encode())
    paths = {"save_path": tmp_path / "new", "filename": "tokens.txt", "manifest_path": tmp_path / "m.tsv"}

    def build_token_list(**extra_options):
        path = create_token_list({"create_token_list": paths | resolve_model_path(case["config"]) | extra_options})
        return path.read_bytes().decode().split("\n")[:-1]

    check_case(case, build_token_list, overrides)
    if case["name"] == "no_unicode_normalisation":
        assert build_token_list(normalize_unicode=False) == case["expected"]


@parametrize_cases("tokenisers")
def test_tokenizers(case):
    config = resolve_model_path(case["config"])
    config["nonsplit_symbols"] = [entry.partition(":")[0] for entry in config.pop("add_nonsplit_symbol", [])]
    no_empty_tokens = {17: ["a", "b c", "d"], 27: ["L", "OW1"]}
    check_case(case, lambda: Tokenizer(TextConfig(**config))(case["text"]), no_empty_tokens)


@parametrize_cases("token_ids")
def test_token_ids(case):
    # <unk> is optional: without it, unknown symbols are rejected when they occur.
    check_case(case, lambda: Vocabulary(case["token_list"]).encode_tokens(case["tokens"])[0], {2: [1]})


@parametrize_cases("cleaners")
def test_cleaners(case):
    check_case(
        case, lambda: TextConfig(cleaners=[case["cleaner"]], normalize_unicode=False).normalize(case["text"]), {}
    )


@parametrize_cases("normalise")
def test_normalizing(case):
    overrides = {
        "default_cleaners": "Mixed CASE and \u00e9",  # NFC is on by default
        "language_table_unsorted": "2 1",  # every table is sorted by pattern length
        "dataset_table_unsorted": "2 1",
    }
    check_case(
        case, lambda: TextConfig(**case["config"]).normalize(case["text"], case["language"], case["dataset"]), overrides
    )


@parametrize_cases("symbol_tables")
def test_symbol_tables(case):
    # The overlap check also applies to the cleaned symbols.
    check_case(
        case, lambda: TextConfig(**case["config"]).build_symbol_table(), {"clash_made_by_replacement": RAISES_ERROR}
    )


@parametrize_cases("symbol_tokens")
@pytest.mark.parametrize("prefix", ["", "class_"])
def test_symbol_tokens(case, prefix):
    plugin = {"g2p": "text_plugins.fixed_phones"} if "g2p_returns" in case else {}
    config = TextConfig(
        **load_golden("symbol_tokens")["configs"][case["config"]], **plugin, punctuation_as_classes=bool(prefix)
    )
    frontend = TextFrontend(Tokenizer(config), build_token_list(Tokenizer(config), []))
    ids, unknown = frontend.encode_text(config.normalize(case["text"]))
    assert ids == case["expected"][f"{prefix}ids"]
    assert [frontend.vocabulary.tokens[index] for index in ids] == case["expected"][f"{prefix}tokens"]
    # EveryVoice counts each run of unknown characters and drops it. We count each symbol and raise an error.
    missing = list(Counter(case["expected"]["missing"]).elements())
    assert unknown == Counter(missing if plugin else "".join(missing))
    if unknown:
        with pytest.raises(InputError, match="not in the token list"):
            frontend.check_unknown_symbols(unknown, "the text")


@parametrize_cases("pinyin")
def test_pinyin(case):
    assert text_to_pinyin(case["text"], case["polyphone"]) == case["expected"]["tokens"]


@parametrize_cases("pinyin_1_2_2")
def test_pinyin_rule_of_upstream_1_2_2(case):
    assert text_to_pinyin(case["text"], case["polyphone"], rule="1.2.2") == case["expected"]


def test_pinyin_ids_are_those_of_the_published_vocabulary():
    expectations = [case | case["expected"] for case in load_golden("pinyin")["cases"] if case["polyphone"]]
    token_list = [f"<unused {index}>" for index in range(2545)]
    for case in expectations:
        for token, index in zip(case["tokens"], case["ids"], strict=True):
            token_list[index] = token_list[index] if token in case["unknown"] else token
    frontend = TextFrontend(Tokenizer(TextConfig(g2p="f5_pinyin")), token_list)
    for case in expectations:
        # Upstream turns each unknown token into a space. We report it.
        expected_ids = [
            index for token, index in zip(case["tokens"], case["ids"], strict=True) if token not in case["unknown"]
        ]
        assert frontend.encode_text(case["text"]) == (expected_ids, Counter(case["unknown"]))


@parametrize_cases("chunks_boundaries")
def test_chunks_at_boundaries(case):
    golden = case.get("expected", [])
    overrides = {
        # A word is split only if the chunk contains no space.
        3: [golden[0], "Gulls followed it past the", "lighthouse, over the sandbar,", *golden[3:]] if golden else None,
        5: [*golden[:-2], "Would the fog lift by noon? The captain, who had seen worse, thought that it", "would."],
        12: ['An open " quote.', "It never.", "Ever closes.", "At all."],  # an unmatched quote has no effect
        14: ["Pi is 3.14 or so.", "Dr. Lee agrees.Really."],  # a title does not end a sentence
        16: ["Hi.", "Then a long clause, another clause,", "and more words to the end"],  # every boundary is considered
        17: ["今天很好。", "我们走吧。", "你来吗？", "好的。"],  # full-width marks need no space
        19: ["a. b."],  # the desired length may equal the maximum
    }
    boundaries = Boundaries(strong=case["strong"], weak=case["weak"])
    check_case(
        case, lambda: split_text(case["text"], case["max_length"], case["desired_length"], boundaries), overrides
    )


@parametrize_cases("chunks_f5")
def test_chunks_match_f5(case):
    # F5 assigns all marks equal priority and counts bytes. Upstream can exceed its maximum, so ESPnet's result is used.
    characters = case["max_bytes"] // 3 if len(case["text"].encode()) == 3 * len(case["text"]) else case["max_bytes"]
    boundaries = Boundaries(strong=";:,.!?；：，。！？", weak="")
    overrides = {3: ["one two three", "four five six", "seven eight nine", "ten"]}  # a trailing space does not count
    case = case | {"expected": case["expected"]["espnet"]}
    check_case(case, lambda: split_text(case["text"], characters, boundaries=boundaries), overrides)


@parametrize_cases("phoneme_dictionary")
def test_phoneme_dictionaries(case):
    overrides = {
        1: "ɪts eɪ wɛl-noʊn ɹoʊd!",  # punctuation separates words
        5: "ɹɛd,ɡɹiːn bluː",
        4: "'tɪz ðə dɑːɡz' boʊl",  # punctuation is preserved, with no space added before it
        7: "¿donde esta la sal?",
    }
    tokenizer = Tokenizer(TextConfig(g2p="espeak_ng", stress=False, readings=1))  # the reference has no word context
    tokenizer.fit_corpus([(case["text"], case["language"])])
    check_case(case, lambda: "".join(tokenizer(case["text"], case["language"])), overrides)
    golden = load_golden("phoneme_dictionary")["dictionaries"][case["language"]]
    entries = {re.sub("'", "", word): ipa for word, ipa in tokenizer.dictionaries[case["language"]].items()}
    assert (
        {word: entries[word] for word in entries.keys() & golden}
        == {word: golden[word] for word in entries.keys() & golden}
        != {}
    )

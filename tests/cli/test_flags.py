from pathlib import Path

import pytest

from f5_lightning import InputError
from f5_lightning.cli import edit, evaluate, synth, tokens, train
from f5_lightning.cli.parsing import get_explicit_flags, parse_flags, parse_with_overrides


@pytest.mark.parametrize("text", ["None", "null", "1e3", "[1, 2]", '{"a": 1}', "- a dash first", "--so", "a=b", "é 好"])
def test_text_is_parsed_verbatim(text):
    assert parse_flags(synth.Flags, "synth", [f"--text={text}"]).text == text
    if not text.startswith("--"):
        assert parse_flags(synth.Flags, "synth", ["--text", text]).text == text


def test_every_use_of_a_repeated_flag_counts():
    command_line = "--list l --output-dir o --checkpoint a b --checkpoint c --speech s --replace x y --replace z w"
    flags = parse_flags(evaluate.Flags, "evaluate", command_line.split())
    assert flags.checkpoint == [["a", "b"], ["c"]]
    assert flags.speech == [[Path("s")]]
    assert flags.compare_with == []
    assert flags.reading.replace == [("x", "y"), ("z", "w")]

    command_line = "--audio a --transcript t --corrected c --output o --times 1 2 --times 3 4.5"
    assert parse_flags(edit.Flags, "edit", command_line.split()).times == [(1, 2), (3, 4.5)]

    command_line = "--cleaner lower --cleaner strip_text --cutoff 0 --add-symbol <unk>:-1"
    block = parse_flags(tokens.Flags, "tokens", command_line.split()).block
    assert get_explicit_flags(block) == {"cleaner": ["lower", "strip_text"], "cutoff": 0, "add_symbol": ["<unk>:-1"]}


def test_overrides_may_be_interleaved_with_flags():
    flags, overrides = parse_with_overrides(train.Flags, "train", ["a=1", "-cn", "mine", "+b=2", "-m", "~c"])
    assert (flags.config_name, flags.multirun) == ("mine", True)
    assert overrides == ["a=1", "+b=2", "~c"]
    with pytest.raises(InputError, match="no flag --seed"):
        parse_with_overrides(train.Flags, "train", ["--seed", "1"])

import pytest
from support import ROOT

from f5_lightning import InputError, load_model
from f5_lightning.cli.main import main

RELEASED_DIRECTORY = ROOT / "tests/data/released"


def swap_first_tokens(path):
    first, second, *rest = path.read_text().splitlines(keepends=True)
    return "".join([second, first, *rest])


@pytest.mark.parametrize(("layout", "name"), [("f5_lightning", "tokens.txt"), ("upstream", "vocab.txt")])
def test_export_rejects_reordered_tokens(tmp_path, layout, name):
    source = RELEASED_DIRECTORY / "f5/checkpoints/step_0000002.ckpt"
    assert main(["export", str(source), "--output", str(tmp_path), "--format", layout]) == 0
    tokens = tmp_path / name
    tokens.write_bytes(tokens.read_bytes().replace(b"\n", b"\r\n"))  # as git does on Windows
    load_model(tmp_path)
    tokens.write_text(swap_first_tokens(tokens))
    with pytest.raises(InputError, match=f"Line 1 of .*{name} .* unintelligible"):
        load_model(tmp_path)
    if layout == "upstream":
        (tmp_path / "config.json").unlink()
        with pytest.raises(InputError, match="unintelligible"):
            load_model(tmp_path)


@pytest.mark.parametrize("source", ["export", "turbo/checkpoints/step_0000002.ckpt"])
def test_a_released_model_opens_but_not_with_a_reordered_list(tmp_path, capsys, source):
    tokens = tmp_path / "tokens.txt"
    tokens.write_text("".join(f"{token}\n" for token in load_model(RELEASED_DIRECTORY / source).tokens))
    command = ["info", str(RELEASED_DIRECTORY / source), "--token-list", str(tokens)]
    assert main(command) == 0
    tokens.write_text(swap_first_tokens(tokens))
    assert main(command) == 2
    assert f"Line 1 of {tokens}" in capsys.readouterr().err

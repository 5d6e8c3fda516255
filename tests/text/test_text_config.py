import json

import pytest
import text_plugins
import yaml
from omegaconf import OmegaConf

from f5_lightning import InputError, TextConfig, create_token_list
from f5_lightning.cli.compose import compose_config
from f5_lightning.text.tokenizer import Tokenizer, TokenizerState
from f5_lightning.training.config import TrainConfig


def test_callables_round_trip_through_yaml_and_json():
    config = TextConfig(
        cleaners=["lower", text_plugins.uppercase_text],
        g2p_engines={"xx": text_plugins.duplicate_characters, "zh": "pypinyin_g2p", "de": "espeak_ng"},
        symbols={"letters": ["a"]},
    )
    assert config.to_dict()["cleaners"] == ["lower", "text_plugins.uppercase_text"]
    for restored in (yaml.safe_load(yaml.safe_dump(config.to_dict())), json.loads(config.model_dump_json())):
        assert TextConfig(**restored) == config
        assert TextConfig(**restored).normalize("Hi") == "HI"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cleaners": ["lowr"]}, "Did you mean 'lower'"),
        ({"cleaners": [lambda text: text]}, "cannot be saved by name"),
        ({"cleaners": ["no_such_module.clean"]}, "cannot import"),
        ({"g2p": "klingon"}, "Known: f5_pinyin, pypinyin_g2p, .*espeak_ng_<language>"),
        ({"g2p": "text_plugins.uppercase_text"}, r"signature \(text: str\) -> list\[str\]"),
        ({"g2p": "f5_pinyin", "token_type": "char"}, "no effect"),
        ({"dataset_to_replace": {"news": {"a": r"\2"}}}, "not a valid regular expression"),
        ({"symbols": {"punctuation": {"commas": ["."]}}}, "another class"),
        ({"non_linguistic_symbols": "missing.txt"}, "missing.txt: cannot read"),
        ({"language": False}, "YAML reads no"),
        ({"boundaries": {"en": {"strongest": "."}}}, "Did you mean 'strong'"),
    ],
)
def test_invalid_config_fails_on_construction(fields, message):
    with pytest.raises(InputError, match=message):
        TextConfig.from_dict(fields, "the test")


def test_plugin_error_includes_plugin_name():
    with pytest.raises(InputError, match=r"cleaner text_plugins.raise_key_error failed on 'Hi': KeyError"):
        TextConfig(cleaners=["text_plugins.raise_key_error"]).normalize("Hi")
    with pytest.raises(InputError, match=r"G2P text_plugins.not_a_list returned 'Hi'"):
        Tokenizer(TextConfig(g2p="text_plugins.not_a_list"))("Hi")
    with pytest.raises(InputError, match="no G2P for the language 'yy'"):
        Tokenizer(TextConfig(g2p_engines={"xx": "text_plugins.duplicate_characters"}))("Hi", "yy")


def test_sections_load_from_files_and_inline_keys_replace_their_values(tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "symbols.json").write_text('\ufeff{\r\n\t"letters": ["a", "ch"]}')
    (tmp_path / "text.yaml").write_text(
        "path_to_symbols_config_file: more/symbols.json\n"
        "cleaners: [lower]\nto_replace: {'${x}': y}\nlexicon_dir: words\n"
    )
    (tmp_path / "audio.yaml").write_text("fs: 16000\nn_mels: 80\n")
    (tmp_path / "data.yaml").write_text("train_manifest: train.tsv\nmax_seconds: 12\n")
    shared = [f"path_to_{name}_config_file={tmp_path / name}.yaml" for name in ("text", "audio", "data")]
    config = TrainConfig.from_dict(
        compose_config([*shared, "text.cleaners=[strip_text]", "audio.n_mels=64"]), "the test"
    )
    assert config.text.declared_symbols == {"letters": ["a", "ch"]}
    assert config.text.to_replace == {"${x}": "y"}
    assert config.text.normalize(" A ") == "A"
    assert config.text.lexicon_dir == tmp_path / "words"
    assert (config.audio.fs, config.audio.n_mels) == (16_000, 64)
    assert (config.data.train_manifest, config.data.max_seconds) == (tmp_path / "train.tsv", 12)


@pytest.mark.parametrize(("content", "message"), [("", "is empty"), ("a: [", "not valid YAML")])
def test_invalid_shared_file_error_includes_file_name(tmp_path, content, message):
    (tmp_path / "text.yaml").write_text(content)
    with pytest.raises(InputError, match=f"text.yaml: .*{message}"):
        TextConfig.from_file(tmp_path / "text.yaml")


@pytest.mark.parametrize("key", ["bpemodel", "lexicon_dir", "non_linguistic_symbols", "path_to_symbols_config_file"])
def test_stored_config_cannot_trigger_a_file_read(tmp_path, key):
    (tmp_path / "private").write_text("letters: [a]\n")
    with pytest.raises(InputError, match="the checkpoint's text settings"):
        Tokenizer.from_state(TokenizerState(config={key: str(tmp_path / "private")}), allow_plugins=True)


def test_create_token_list_takes_a_dictconfig_and_a_builder(manifest, tmp_path):
    block = {
        "save_path": str(tmp_path),
        "filename": "t.txt",
        "manifest_path": str(manifest),
        "cleaner": ["text_plugins.uppercase_text"],
    }
    block |= {"vocab_builder": "text_plugins.first_letters", "vocab_builder_conf": {"count": 2}}
    assert create_token_list(OmegaConf.create({"create_token_list": block})).read_text() == "A\nB\n"
    for invalid_config in (
        {},
        {"create_token_list": block | {"filename": None}},
        {"create_token_list": block | {"manifest_path": "x"}},
    ):
        with pytest.raises(RuntimeError):
            create_token_list(invalid_config)

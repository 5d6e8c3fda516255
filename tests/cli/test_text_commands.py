"""End-to-end tests of the text front end, from the manifest to synthesis."""

import shutil
import sys

import numpy as np
import pytest
from support import read_checkpoint, read_first_clip, run_train

from f5_lightning import InputError, Synthesizer
from f5_lightning.cli.main import main

pytestmark = pytest.mark.slow
WORDS = {
    "en": {"a": "low", "b": "tide", "c": "high", "d": "hope"},
    "de": {"a": "gut", "b": "Welt", "c": "Tag", "d": "neun"},
    "zh": {"a": "你", "b": "好", "c": "山", "d": "海"},
}


def write_word_manifest(manifest, path, *labels):
    """Write the tone corpus with two-word transcripts. Rows cycle through the (language, dataset) `labels`."""
    rows = []
    for index, line in enumerate(manifest.read_text().splitlines()):
        name, audio, text, speaker = line.split("\t")
        language, dataset = labels[index % len(labels)]
        words = " ".join(WORDS[language or "en"][word[0]] for word in text.split())
        rows.append(f"{name}\t{manifest.parent / audio}\t{words}.\t{speaker}\t{language}\t{dataset}\n")
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(rows), encoding="utf-8")
    return path


def train_synthesizer(corpus, tmp_path, *overrides, **options):
    """Train, delete the corpus and run directories, and load a synthesizer from the checkpoint alone."""
    previews = ["previews.count=1", "previews.vocoder=griffin-lim", "sampling.steps=2"]
    assert run_train(corpus, tmp_path / "run", "trainer.max_steps=2", *previews, *overrides) == 0
    assert list((tmp_path / "run" / "samples").glob("*.wav"))
    shutil.move(tmp_path / "run" / "checkpoints" / "last.ckpt", tmp_path / "model.ckpt")
    for directory in (tmp_path / "run", corpus.parent):
        shutil.rmtree(directory)
    return Synthesizer.from_checkpoint(tmp_path / "model.ckpt", "griffin-lim", **options)


def tokenize_text(synthesizer, text, language=None, dataset=None):
    frontend = synthesizer.frontend
    language, dataset = frontend.resolve_labels(language, dataset)
    ids, unknown = frontend.encode_text(frontend.config.normalize(text, language, dataset), language)
    assert not unknown
    return [synthesizer.spec.tokens[index] for index in ids]


@pytest.mark.parametrize(
    ("override", "language", "text", "tokens"),
    [
        ("text=char", "en", "low tide.", [*"low", "<space>", *"tide."]),
        ("text=bpe", "en", "low tide.", ["▁low", "▁tide", "."]),
        ("text.token_type=word", "en", "low tide.", ["low", "tide."]),
        ("text=espeak", "en", "low tide.", list("lˈoʊ tˈaɪd.")),
        ("text=pinyin", "zh", "山海.", [" ", "shan1", " ", "hai3", "."]),
    ],
)
def test_each_token_type_trains_and_synthesizes(manifest, tmp_path, override, language, text, tokens):
    synthesizer = train_synthesizer(
        write_word_manifest(manifest, tmp_path / "corpus" / "m.tsv", (language, "")), tmp_path, override
    )
    assert tokenize_text(synthesizer, text) == tokens
    assert synthesizer.synthesize(text, read_first_clip(manifest)[0], text).waveform.any()


def test_two_languages_and_datasets_in_one_run(manifest, tmp_path):
    corpus = write_word_manifest(manifest, tmp_path / "corpus" / "m.tsv", ("en", "books"), ("de", "news"))
    text_config_path = corpus.with_name("text.yaml")
    text_config_path.write_text(
        "g2p_engines: {en: espeak_ng, de: espeak_ng_german}\ndataset_to_replace: {news: {'[.]': '!'}}\n"
    )
    synthesizer = train_synthesizer(corpus, tmp_path, f"path_to_text_config_file={text_config_path}")
    audio = read_first_clip(manifest)[0]
    assert tokenize_text(synthesizer, "9.", "de", "news") == tokenize_text(synthesizer, "neun!", "de") == list("nˈɔøn!")
    assert tokenize_text(synthesizer, "tide.", "en") == list("tˈaɪd.")
    assert synthesizer.synthesize("gut", audio, "low tide.", language="de", ref_language="en").seconds > 0
    for language in (None, "fr"):
        with pytest.raises(InputError, match="trained on de, en"):
            synthesizer.synthesize("gut", audio, "gut", language=language)


def test_phonemize_keeps_edits_and_synthesis_uses_them(manifest, tmp_path, capsys):
    corpus = write_word_manifest(manifest, tmp_path / "corpus" / "m.tsv", ("en", ""), ("de", ""))
    directory = corpus.with_name("lexicons")
    assert main(["phonemize", str(corpus), "--output", str(directory)]) == 0
    lexicon = directory / "en-us.tsv"
    assert (directory / "de.tsv").exists()
    assert "tide\ttˈaɪd\n" in lexicon.read_text()
    lexicon.write_text(lexicon.read_text().replace("tˈaɪd", "tˈiːd").replace("low\tlˈoʊ\n", ""))
    assert main(["phonemize", str(corpus), "--output", str(directory)]) == 0
    assert "Added 1 word(s)" in capsys.readouterr().out
    rows = [line.split("|") for line in (directory / "meta.txt").read_text().splitlines()]
    assert rows[0][:3] == ["000000", "0", "en"]
    assert (directory / rows[0][3]).exists()
    assert {len(row) for row in rows} == {8}
    assert {("tide" in row[6], "tˈiːd" in row[7]) for row in rows} == {(True, True), (False, False)}

    synthesizer = train_synthesizer(
        corpus, tmp_path, "text=espeak", f"text.lexicon_dir={directory}", lexicon={"low": "laɪ"}
    )
    assert tokenize_text(synthesizer, "Low tide", "en") == list("laɪ tˈiːd")


def test_a_lexicon_respells_words_for_a_character_model(turbo_run, manifest, tmp_path):
    (tmp_path / "words.tsv").write_text("xyz\tab cd\n")
    synthesizer = Synthesizer.from_checkpoint(turbo_run, "griffin-lim", lexicon=tmp_path / "words.tsv")
    mels = [synthesizer.synthesize(text, *read_first_clip(manifest), steps=1).mel for text in ("Xyz a", "ab cd a")]
    np.testing.assert_array_equal(*mels)


def test_a_plugin_in_a_checkpoint_is_imported_only_on_request(manifest, tmp_path, monkeypatch):
    corpus = write_word_manifest(manifest, tmp_path / "corpus" / "m.tsv", ("", ""))
    assert tokenize_text(
        train_synthesizer(corpus, tmp_path, "text.g2p=text_plugins.duplicate_characters", allow_plugins=True), "lo"
    ) == [
        "ll",
        "oo",
    ]
    monkeypatch.delitem(sys.modules, "text_plugins")
    with pytest.raises(InputError, match=r"names the G2P text_plugins\.duplicate_characters.*--allow-plugins"):
        Synthesizer.from_checkpoint(tmp_path / "model.ckpt", "griffin-lim")
    assert main(["text", "lo", "--checkpoint", str(tmp_path / "model.ckpt")]) == 2
    assert "text_plugins" not in sys.modules


def test_unknown_symbols_raise_an_error_or_log_a_warning(turbo_run, manifest, tmp_path, capsys):
    audio, text = read_first_clip(manifest)
    arguments = [
        "synth",
        "--checkpoint",
        turbo_run,
        "--vocoder",
        "griffin-lim",
        "--ref-audio",
        audio,
        "--ref-text",
        text,
    ]
    arguments = [*map(str, arguments), "--text", "ab 204 मम", "--output", str(tmp_path / "a.wav")]
    assert main(arguments) == 2
    message = capsys.readouterr().err
    assert "DEVANAGARI LETTER MA (2x)" in message
    assert "write numbers as words" in message
    assert main([*arguments, "--unknown-symbols", "drop"]) == 0
    assert "They are left out." in capsys.readouterr().out

    (tmp_path / "tokens.txt").write_text("<unk>\n<space>\na\nb\nc\n")
    assert (
        run_train(manifest, tmp_path / "run", "trainer.max_steps=1", f"data.token_list={tmp_path / 'tokens.txt'}") == 0
    )
    assert "not in the token list: 'd' (" in (output := capsys.readouterr().out)
    assert "They become <unk>." in output


def test_a_run_keeps_its_bpe_model_when_the_corpus_changes_and_refuses_other_text_settings(manifest, tmp_path, capsys):
    corpus = write_word_manifest(manifest, tmp_path / "corpus" / "m.tsv", ("", ""))
    assert run_train(corpus, tmp_path / "run", "text=bpe", "trainer.max_steps=1") == 0
    before = read_checkpoint(tmp_path / "run")["model_spec"]["text"]
    corpus.write_text(corpus.read_text().replace("low", "wool"))
    assert run_train(corpus, tmp_path / "run", "text=bpe", "trainer.max_steps=2") == 0
    assert read_checkpoint(tmp_path / "run")["model_spec"]["text"] == before
    assert run_train(corpus, tmp_path / "run", "text=bpe", "text.cleaners=[lower]") == 2
    assert "text.cleaners: " in capsys.readouterr().err


def test_tokens_trains_a_bpe_model_that_text_can_show(manifest, tmp_path, capsys):
    corpus = write_word_manifest(manifest, tmp_path / "m.tsv", ("", ""))
    tokens = tmp_path / "tokens.txt"
    arguments = ["tokens", str(corpus), "--output", str(tokens), "--bpe-size", "60", "--add-symbol", "<blank>:0"]
    assert main(arguments) == 0
    assert main(arguments) == 2  # it would replace the model
    token_list = tokens.read_text().split("\n")
    (tmp_path / "text.yaml").write_text("bpemodel: bpe.model\n")
    capsys.readouterr()
    flags = ["--text-config", str(tmp_path / "text.yaml"), "--token-list", str(tokens), "--max-length", "10"]
    assert main(["text", "low  tide. high ż", *flags]) == 0
    assert token_list[0] == "<blank>"
    assert capsys.readouterr().out.splitlines()[:5] == [
        "cleaned: low tide. high ż",
        "chunk 1: low tide.",
        "  tokens: ['▁low', '▁tide', '.']",
        f"  ids: {[token_list.index(token) for token in ('▁low', '▁tide', '.')]}",
        "chunk 2: high ż",
    ]

import pytest
import torch
import yaml
from safetensors.torch import load_file
from support import read_checkpoint, read_first_clip, run_train, write_corpus, write_upstream_model

from f5_lightning import Synthesizer, load_model
from f5_lightning.checkpoint.load import open_checkpoint
from f5_lightning.cli.main import main
from f5_lightning.export.upstream import list_text_differences
from f5_lightning.text.tokenizer import TokenizerState


def run_export(source, directory, *flags):
    return main(["export", str(source), "--output", str(directory), *flags])


def synthesize_mel(path, manifest):
    return Synthesizer.from_checkpoint(path, "griffin-lim").synthesize("abc d", *read_first_clip(manifest), steps=2).mel


@pytest.mark.parametrize(("run", "layout"), [("turbo_run", "f5_lightning"), ("f5_run", "upstream")])
def test_an_export_matches_the_output_of_its_run_and_contains_no_local_path(
    run, layout, manifest, tmp_path, request, capsys
):
    run = request.getfixturevalue(run)
    assert run_export(run, tmp_path / "out", "--format", layout) == 0
    torch.testing.assert_close(synthesize_mel(tmp_path / "out", manifest), synthesize_mel(run, manifest))
    assert not any(str(run.parent).encode() in path.read_bytes() for path in (tmp_path / "out").iterdir())
    assert main(["info", str(tmp_path / "out")]) == 0
    assert "EMA, step 4" in capsys.readouterr().out
    assert run_export(run, tmp_path / "out") == 2
    assert run_export(run, tmp_path / "out", "--overwrite") == 0


def test_the_upstream_layout_matches_upstream_files_and_includes_the_license(tmp_path):
    source = write_upstream_model(tmp_path / "F5TTS_v1_Base")
    assert run_export(source, tmp_path / "out", "--format", "upstream") == 0
    torch.testing.assert_close(load_file(tmp_path / "out/model.safetensors"), load_file(source), check_dtype=False)
    assert (tmp_path / "out/vocab.txt").read_bytes() == source.with_name("vocab.txt").read_bytes()
    assert yaml.safe_load((tmp_path / "out/README.md").read_text().split("---")[1])["license"] == "cc-by-nc-4.0"
    assert run_export(source, tmp_path / "mit", "--license", "mit") == 2
    (tmp_path / "out/config.json").unlink()  # upstream's YAML alone is enough
    assert load_model(tmp_path / "out").architecture == load_model(source).architecture


def test_upstream_export_rejects_unsupported_models_and_reports_id_differences(turbo_run, tmp_path, capsys):
    assert run_export(turbo_run, tmp_path / "turbo", "--format", "upstream") == 2
    assert "model.learnt_alignment" in capsys.readouterr().err
    assert not (tmp_path / "turbo").exists()
    cyrillic = write_corpus(tmp_path / "cyrillic", clips=6)
    cyrillic.write_text(cyrillic.read_text().replace("d\t", "ж\t").replace("d ", "ж "))
    assert run_train(cyrillic, tmp_path / "run", "model=f5_tiny", "trainer.max_steps=1") == 0
    assert run_export(tmp_path / "run", tmp_path / "out", "--format", "upstream") == 0
    assert "other ids than this model learnt, around ж" in capsys.readouterr().out
    assert (tmp_path / "out/vocab.txt").read_text().startswith(" \n")


@pytest.mark.parametrize("lexicon", ["written by hand", "made by phonemize"])
def test_an_export_lists_no_word_of_the_corpus_but_those_that_the_user_corrected(lexicon, tmp_path):
    pytest.importorskip("phonemizer")
    corpus = write_corpus(tmp_path / "corpus", clips=4)
    corpus.write_text("".join(f"{n}\twavs/clip{n}.wav\tKowalski ate\n" for n in range(4)))
    words = tmp_path / "words"
    words.mkdir()
    (words / "en-us.tsv").write_text("ate\tkoʊt\n")
    if lexicon == "made by phonemize":
        assert main(["phonemize", str(corpus), "--language=en", "--output", str(words)]) == 0
        assert "Kowalski" in (words / "en-us.tsv").read_text()
    overrides = ["model=f5_tiny", "text=espeak", "text.language=en", f"text.lexicon_dir={words}", "trainer.max_steps=1"]
    assert run_train(corpus, tmp_path / "run", *overrides) == 0
    assert run_export(tmp_path / "run", tmp_path / "out") == 0
    assert not any(b"kowalski" in path.read_bytes().lower() for path in (tmp_path / "out").iterdir())
    trained, exported = (
        "".join(Synthesizer.from_checkpoint(tmp_path / source, "griffin-lim").frontend.tokenizer("Kowalski ate"))
        for source in ("run", "out")
    )
    assert exported == trained
    assert exported.endswith("ski koʊt")


@pytest.mark.parametrize("bad_value", [float("nan"), float("-inf")])
def test_weights_with_one_value_that_is_not_finite_are_not_exported(f5_run, tmp_path, capsys, bad_value):
    corrupted = read_checkpoint(f5_run)
    corrupted["ema_state_dict"]["flow.dit.output.weight"][-1, -1] = bad_value
    torch.save(corrupted, tmp_path / "corrupted.ckpt")
    assert run_export(tmp_path / "corrupted.ckpt", tmp_path / "out") == 2
    assert "output.weight is not finite" in capsys.readouterr().err
    assert not (tmp_path / "out/model.safetensors").exists()


@pytest.mark.parametrize(
    ("flags", "expected"), [([], "bad- face"), (["--tokenizer-rule=1.2.2"], "bad-face")], ids=["1.1.22", "1.2.2"]
)
def test_export_records_tokenizer_rule_and_reports_the_old_one(tmp_path, capsys, flags, expected):
    def read_tokens(checkpoint_path, *text_flags):
        assert main(["text", "bad-face", "--checkpoint", str(checkpoint_path), *text_flags]) == 0
        return capsys.readouterr().out

    source = write_upstream_model(tmp_path / "F5TTS_v1_Base")
    vocabulary_path = source.with_name("vocab.txt")
    vocabulary_path.write_text(vocabulary_path.read_text().replace("I", "-"))
    assert str(list(expected)) in read_tokens(source, *flags)
    assert run_export(source, tmp_path / "out", "--format", "upstream", *flags) == 0
    assert ("use f5-tts 1.1.22" in capsys.readouterr().out) == (not flags)
    output = read_tokens(tmp_path / "out", f"--tokenizer-rule={'1.1.22' if flags else '1.2.2'}")
    assert str(list(expected)) in output
    assert "Ignoring the tokenizer rule" in output
    (tmp_path / "out/config.json").unlink()
    assert str(list(expected)) in read_tokens(tmp_path / "out")


def test_accented_latin_characters_get_the_same_ids_upstream(tmp_path):
    spec = open_checkpoint(write_upstream_model(tmp_path / "F5TTS_v1_Base")).spec
    assert list_text_differences(spec.model_copy(update={"text": TokenizerState(), "tokens": tuple(" abżç-,")})) == []

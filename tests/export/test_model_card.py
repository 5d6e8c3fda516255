import shlex
from dataclasses import replace

import pytest
from huggingface_hub import ModelCard
from support import read_first_clip

from f5_lightning.checkpoint.load import open_checkpoint
from f5_lightning.checkpoint.spec import Provenance
from f5_lightning.cli.main import main
from f5_lightning.export.model_card import CardDetails, render_model_card


def build_model_card(run, languages=(), **lineage):
    checkpoint = open_checkpoint(run)
    text = checkpoint.spec.text.model_copy(update={"languages": list(languages)})
    spec = checkpoint.spec.model_copy(update={"lineage": Provenance(**lineage), "text": text})
    return ModelCard(
        render_model_card(replace(checkpoint, spec=spec), "<b>voice</b>", "f5_lightning", [], CardDetails())
    )


def test_card_metadata_has_the_base_model_the_license_and_only_valid_language_codes(f5_run):
    base = "hf://SWivid/F5-TTS@main/F5TTS_v1_Base/model_1250000.safetensors"
    card = build_model_card(
        f5_run, ["no", "pt-BR", "pt_PT", "Grandma's dialect", ""], base=base, licence="cc-by-nc-4.0"
    )
    assert card.data.language == ["no", "pt"]
    assert (card.data.base_model, card.data.license) == ("SWivid/F5-TTS", "cc-by-nc-4.0")
    assert "--language no" in card.text
    assert "Grandma" not in card.content
    assert "<b>" not in card.content


def test_a_local_base_is_not_named(f5_run):
    card = build_model_card(f5_run, base="anna_private.ckpt")
    assert card.data.base_model is None
    assert "started from an earlier model" in card.text
    assert "anna" not in card.content


@pytest.mark.parametrize(("language", "status"), [("pl", 0), ("Polish", 2)])
def test_export_takes_a_language_code(f5_run, tmp_path, language, status):
    assert main(["export", str(f5_run), "--output", str(tmp_path), "--language", language]) == status
    assert status or ModelCard.load(tmp_path / "README.md").data.language == ["pl"]


def test_the_command_in_the_card_synthesizes_speech(turbo_run, manifest, tmp_path):
    assert main(["export", str(turbo_run), "--output", str(tmp_path / "model")]) == 0
    lines = (tmp_path / "model/README.md").read_text().splitlines()
    _, *words = shlex.split(next(line for line in lines if line.startswith("f5-lightning ")))
    audio, text = read_first_clip(manifest)
    substitutions = {"MODEL": tmp_path / "model", "me.wav": audio, "What I said.": text, "Hello.": "abc"}
    output = tmp_path / "speech.wav"
    assert (
        main([*(str(substitutions.get(word, word)) for word in words), "--vocoder=griffin-lim", f"--output={output}"])
        == 0
    )
    assert output.exists()

import shutil

import numpy as np
import pytest
import soundfile
import torch
from lightning import Trainer
from support import (
    RATE,
    assert_same_weights,
    generate_tones,
    read_checkpoint,
    read_first_clip,
    run_train,
    write_corpus,
    write_upstream_model,
)

from f5_lightning import InputError, Synthesizer, load_model
from f5_lightning.checkpoint.adapters import EMBEDDING_KEY
from f5_lightning.cli.main import main
from f5_lightning.training.finetuning import compute_default_learning_rate, compute_default_max_steps

pytestmark = pytest.mark.slow


def write_transliterated_corpus(directory, **letters):
    manifest = write_corpus(directory, clips=12)
    rows = [line.split("\t") for line in manifest.read_text().splitlines()]
    manifest.write_text("".join(f"{a}\t{b}\t{text.translate(str.maketrans(letters))}\n" for a, b, text, _ in rows))
    return manifest


@pytest.fixture(scope="module")
def polish(tmp_path_factory):
    return write_transliterated_corpus(tmp_path_factory.mktemp("corpora") / "polish", a="ż", b="ó")


def run_finetuning(base, manifest, run_dir, *overrides):
    paths = [f"init_from={base}", f"data.train_manifest={manifest}", f"run_dir={run_dir}"]
    small_run_overrides = [
        "data.batch_frames=200",
        "recipe.aligner_steps=2",
        "previews.count=0",
        "logger=csv",
        "trainer.max_steps=4",
        "checkpoint.every_steps=2",
    ]
    return main(["train", "experiment=finetune", *paths, *small_run_overrides, *overrides])


def test_fine_tune_adds_a_language_to_a_published_model(polish, tmp_path, capsys):
    base = write_upstream_model(tmp_path / "F5TTS_v1_Base")
    overrides = ["previews.count=1", "previews.vocoder=griffin-lim", "sampling.steps=2", "recipe.learning_rate=1e-9"]
    assert run_finetuning(base, polish, tmp_path / "run", *overrides) == 0
    output = capsys.readouterr().out
    before = load_model(base)
    after = load_model(tmp_path / "run")
    assert "uses one token for each character" in output
    assert "2 new symbol(s) follow the base's 40" in output
    assert after.tokens[:40] == before.tokens
    assert set(after.tokens[40:]) == set("żó")
    for weights_kind in ("ema", "live"):
        weights = load_model(tmp_path / "run", weights=weights_kind).state_dict()
        assert len(weights[EMBEDDING_KEY]) == 43
        torch.testing.assert_close(weights | {EMBEDDING_KEY: weights[EMBEDDING_KEY][:41]}, before.state_dict())
    assert (tmp_path / "run/samples/step_0000000_0.wav").exists()
    lineage = read_checkpoint(tmp_path / "run")["model_spec"]["lineage"]
    assert lineage == {"base": "model_1250000.safetensors", "licence": "cc-by-nc-4.0"}


def test_compatible_corpus_keeps_the_base_tokenizer_and_the_ema_updates_immediately(manifest, tmp_path):
    base = write_upstream_model(tmp_path / "mine", "tiny_v0")
    assert run_finetuning(base, manifest, tmp_path / "run", "init_variant=v0", "trainer.max_steps=30") == 0
    spec = read_checkpoint(tmp_path / "run")["model_spec"]
    assert spec["text"]["config"]["g2p"] == "f5_pinyin"
    assert spec["architecture"]["rotary_attention_heads"] == 1
    start = load_model(base, variant="v0").flow.dit.output.weight
    ema, live = (
        load_model(tmp_path / "run", weights=weights_kind).flow.dit.output.weight for weights_kind in ("ema", "live")
    )
    assert (ema - live).norm() < 0.3 * (start - live).norm()


def test_a_small_corpus_gets_a_lower_rate_which_a_resumed_run_keeps(f5_run, manifest, tmp_path):
    def read_learning_rate():
        return read_checkpoint(tmp_path / "run")["hyper_parameters"]["recipe"]["learning_rate"]

    assert run_finetuning(f5_run, manifest, tmp_path / "run") == 0
    assert read_learning_rate() == pytest.approx(4e-4)
    assert run_finetuning(f5_run, manifest, tmp_path / "run", "trainer.max_steps=5") == 0
    assert read_learning_rate() == pytest.approx(4e-4)
    assert compute_default_learning_rate(1024, is_lora=False, hours=0.5) == pytest.approx(2.4e-5, rel=0.01)
    assert compute_default_learning_rate(1024, is_lora=False, hours=50) == pytest.approx(4.8e-5, rel=0.01)


def test_an_hour_of_speech_gets_the_most_epochs():
    assert [compute_default_max_steps(hours, updates_per_epoch=100) // 100 for hours in (0.5, 1, 50)] == [50, 100, 20]


def test_cleaners_that_would_remove_the_new_script_are_disabled(manifest, tmp_path, capsys):
    pytest.importorskip("unidecode")
    assert (
        run_finetuning(
            write_upstream_model(tmp_path / "F5TTS_Base"), manifest, tmp_path / "a", "text.cleaners=[tacotron]"
        )
        == 0
    )
    assert run_finetuning(tmp_path / "a", write_transliterated_corpus(tmp_path / "russian", a="ж"), tmp_path / "b") == 0
    assert "cleaners convert" in capsys.readouterr().out
    assert "ж" in load_model(tmp_path / "b").tokens


@pytest.mark.parametrize("kind", ["full", "lora"])
def test_same_command_resumes_exactly_after_the_base_is_deleted(turbo_run, polish, tmp_path, kind):
    base = shutil.copytree(turbo_run, tmp_path / "base_run")
    run_dir = tmp_path / "run"
    assert run_finetuning(base, polish, run_dir, f"finetune={kind}") == 0
    expected = read_checkpoint(run_dir)
    shutil.rmtree(base)
    for name in ("last", "best", "step_0000004"):
        (run_dir / "checkpoints" / f"{name}.ckpt").unlink()
    assert run_finetuning(base, polish, run_dir, f"finetune={kind}") == 0
    assert_same_weights(read_checkpoint(run_dir), expected)
    assert (
        Synthesizer.from_checkpoint(run_dir, "griffin-lim").synthesize("żó", *read_first_clip(polish), steps=1).seconds
    )


def test_lora_saves_only_adapters_and_merges_them_as_peft_computes(polish, tmp_path, monkeypatch):
    modules = []
    fit = Trainer.fit
    monkeypatch.setattr(
        Trainer, "fit", lambda self, module, **kwargs: (modules.append(module), fit(self, module, **kwargs))
    )
    base = write_upstream_model(tmp_path / "F5TTS_v1_Base")
    assert run_finetuning(base, polish, tmp_path / "run", "finetune=lora", "finetune.rank=2", "finetune.alpha=6") == 0
    saved = read_checkpoint(tmp_path / "run")["ema_state_dict"]
    assert sum(map(torch.numel, saved.values())) < 0.05 * sum(map(torch.numel, load_model(base).parameters()))
    assert main(["export", str(tmp_path / "run"), "--output", str(tmp_path / "out")]) == 0
    merged = load_model(tmp_path / "out")
    inputs = (torch.tensor([40, 3, 41]), torch.randn(9, 100))
    noise = torch.randn(20, 100)
    actual, expected = (model.inference(*inputs, steps=2, noise=noise) for model in (merged, modules[0].ema))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)
    assert torch.equal(merged.state_dict()[EMBEDDING_KEY][:41], load_model(base).state_dict()[EMBEDDING_KEY])
    assert not torch.equal(merged.flow.dit.output.weight, load_model(base).flow.dit.output.weight)
    shutil.rmtree(tmp_path / "run/base")
    with pytest.raises(InputError, match="holds only LoRA adapters"):
        load_model(tmp_path / "run")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("init_from=gone.ckpt", "gone.ckpt: there is no such checkpoint"),
        ("init_from=null", "needs the weights to start from"),
        ("model.depth=5", "model.depth: 2 -> 5"),
        ("audio.n_mels=80", "audio.n_mels: 100 -> 80"),
    ],
)
def test_invalid_initialization_fails_without_starting_a_new_run(f5_run, manifest, tmp_path, capsys, override, message):
    assert run_finetuning(f5_run, manifest, tmp_path / "run", override) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run/checkpoints").exists()


def test_another_base_needs_another_directory(f5_run, turbo_run, manifest, tmp_path, capsys):
    assert run_finetuning(f5_run, manifest, tmp_path / "run") == 0
    assert run_finetuning(turbo_run, manifest, tmp_path / "run") == 2
    assert "Choose a new run_dir" in capsys.readouterr().err


def test_a_base_may_move_but_not_change(f5_run, manifest, tmp_path, capsys):
    base = shutil.copytree(f5_run, tmp_path / "base")
    assert run_finetuning(f5_run, manifest, tmp_path / "run") == 0
    assert run_finetuning(base, manifest, tmp_path / "run", "trainer.max_steps=5") == 0
    assert run_train(manifest, base, "model=f5_tiny", "trainer.max_steps=6", "recipe.ema_every=1") == 0
    assert run_finetuning(base, manifest, tmp_path / "run", "trainer.max_steps=6") == 2
    assert "holds other weights" in capsys.readouterr().err
    assert run_finetuning(base, manifest, tmp_path / "run", "trainer.max_steps=6", "force_resume=true") == 0
    assert read_checkpoint(tmp_path / "run")["global_step"] == 6


@pytest.mark.parametrize("base_language", ["en", "null"])
def test_base_languages_and_trained_range_are_retained(tmp_path, capsys, base_language):
    english = write_corpus(tmp_path / "english", clips=6)
    soundfile.write(english.parent / "wavs/clip0.wav", generate_tones(20 * "ab ", np.random.default_rng(0)), RATE)
    overrides = ["model=f5_tiny", f"text.language={base_language}", f"data.valid_manifest={english}"]
    assert run_train(english, tmp_path / "base", *overrides, "data.batch_frames=600", "trainer.max_steps=1") == 0
    russian = write_transliterated_corpus(tmp_path / "russian", a="ж")
    russian.write_text(russian.read_text().replace("\n", "\tanna\tru\n"))
    for steps in (1, 2):  # a resumed run no longer opens its base
        assert run_finetuning(tmp_path / "base", russian, tmp_path / "run", f"trainer.max_steps={steps}") == 0
        assert main(["text", "--checkpoint", str(tmp_path / "run"), "Press 2", "--language=en"]) == 0
        assert "Press two" in capsys.readouterr().out
        assert main(["text", "--checkpoint", str(tmp_path / "run"), "ж 2"]) == 0
        assert "ж два" in capsys.readouterr().out
        longest = read_checkpoint(tmp_path / "run")["model_spec"]["trained_range"]["max_seconds"]
        assert longest == pytest.approx(soundfile.info(english.parent / "wavs/clip0.wav").duration, abs=0.02)


def test_time_limited_run_logs_both_warmup_limits(f5_run, manifest, tmp_path, capsys):
    assert (
        run_finetuning(f5_run, manifest, tmp_path / "run", "trainer.max_steps=auto", "trainer.max_time=00:00:00:01")
        == 0
    )
    assert "warm-up for 1000 updates or a tenth of the run, whichever is shorter" in capsys.readouterr().out
    step = read_checkpoint(tmp_path / "run")["global_step"]
    assert (
        run_finetuning(f5_run, manifest, tmp_path / "run", "trainer.max_steps=auto", "trainer.max_time=00:00:00:01")
        == 0
    )
    assert "Nothing was trained" in capsys.readouterr().out
    assert read_checkpoint(tmp_path / "run")["global_step"] == step


def test_fine_tune_records_tokenizer_rule_and_adds_no_neutral_tone(tmp_path):
    base = write_upstream_model(tmp_path / "F5TTS_v1_Base")
    vocabulary_path = base.with_name("vocab.txt")
    vocabulary_path.write_text(vocabulary_path.read_text().replace("H", "zhe4").replace("I", "ge4"))
    corpus = write_transliterated_corpus(tmp_path / "corpus", a="这个", b="ż")
    assert run_finetuning(base, corpus, tmp_path / "run", "init_tokenizer_rule=1.2.2", "trainer.max_steps=1") == 0
    spec = read_checkpoint(tmp_path / "run")["model_spec"]
    assert spec["text"]["config"]["g2p"] == "f5_pinyin_1_2_2"
    assert list(spec["tokens"][40:]) == ["ż"]

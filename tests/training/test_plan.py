"""Run planning: whether a run resumes, its limits, and the settings that it records."""

import re
import shutil

import pytest
from support import (
    ROOT,
    assert_same_weights,
    read_checkpoint,
    read_files,
    read_metrics,
    read_run_config,
    run_train,
    write_corpus,
)

from f5_lightning.cli.compose import compose_config
from f5_lightning.cli.main import main
from f5_lightning.training.config import TrainConfig
from f5_lightning.training.limits import resolve_auto_max_steps
from f5_lightning.training.plan import open_run_plan

pytestmark = pytest.mark.slow


@pytest.fixture
def finished(turbo_run, tmp_path):
    return shutil.copytree(turbo_run, tmp_path / "run")


@pytest.mark.parametrize("texts", ["the same script", "new symbols"])
def test_second_fine_tune_on_another_voice_does_not_modify_the_first(f5_run, tmp_path, monkeypatch, capsys, texts):
    monkeypatch.chdir(tmp_path)
    anna = write_corpus(tmp_path / "anna", clips=8)
    ben = write_corpus(tmp_path / "ben", clips=8, seed=1)
    ben.write_text(anna.read_text().replace("d", "d" if texts == "the same script" else "z"))
    command = ["train", f"init_from={f5_run}", "logger=csv", "previews.count=0"]
    assert main([*command, f"data.train_manifest={anna}", "trainer.max_steps=2"]) == 0
    before = read_files(tmp_path / "runs/finetune")
    assert main([*command, f"data.train_manifest={ben}", "trainer.max_steps=4"]) == 2
    error = capsys.readouterr().err
    assert str(anna) in error
    assert "choose a new run_dir" in error
    assert read_files(tmp_path / "runs/finetune") == before


def test_different_corpus_at_the_same_path_is_rejected(tmp_path, capsys):
    assert run_train(write_corpus(tmp_path / "corpus", clips=8), tmp_path / "run", "trainer.max_steps=1") == 0
    shutil.rmtree(tmp_path / "corpus")
    assert run_train(write_corpus(tmp_path / "corpus", clips=8, seed=1), tmp_path / "run", "trainer.max_steps=2") == 2
    assert "shares 0% of its recordings" in capsys.readouterr().err


def test_a_corpus_that_was_moved_and_corrected_continues(manifest, finished, tmp_path):
    moved = shutil.copytree(manifest.parent, tmp_path / "moved") / "train.tsv"
    rows = [line.split("\t") for line in moved.read_text().splitlines()[4:]]
    moved.write_text("".join(f"new_{name}\t{audio}\t{text[::-1]}\n" for name, audio, text, _ in rows))
    before = read_run_config(finished)
    assert run_train(moved, finished, "trainer.max_steps=5") == 0
    assert read_checkpoint(finished)["global_step"] == 5
    assert read_run_config(finished)["data"]["train_manifest"] == str(moved)
    assert before["data"]["train_manifest"] in (finished / "config_until_step_0000004.yaml").read_text()


@pytest.mark.parametrize(("change", "status"), [("seed=0", 0), ("seed=1", 2), ("recipe.learning_rate=0.1", 2)])
def test_finished_run_reports_that_nothing_was_trained_and_keeps_its_record(manifest, finished, capsys, change, status):
    before = read_files(finished)
    assert run_train(manifest, finished, "trainer.max_steps=4", change) == status
    output = "".join(capsys.readouterr())
    assert "Nothing was trained" in output
    assert "choose a new run_dir" in output
    assert read_files(finished) == before


def test_the_record_has_the_values_that_were_used_and_runs_again(manifest, tmp_path):
    overrides = ["data.batch_frames=null", "trainer.accelerator=auto", "trainer.max_steps=12", r"logger.notes=\${x}"]
    assert run_train(manifest, tmp_path / "first", *overrides, "trainer.log_every_n_steps=1") == 0
    config = read_run_config(tmp_path / "first")
    peak = max(float(row["train/learning_rate"]) for row in read_metrics(tmp_path / "first"))
    assert config["recipe"]["learning_rate"] == pytest.approx(peak)
    assert config["data"]["batch_frames"] > 0
    assert config["data"]["num_workers"] >= 0
    assert "auto" not in (config["trainer"]["precision"], config["trainer"]["accelerator"])

    assert main(["train", "--config-path", str(tmp_path / "first"), f"run_dir={tmp_path / 'second'}"]) == 0
    assert read_run_config(tmp_path / "second") == config | {"run_dir": str(tmp_path / "second")}
    if config["trainer"]["accelerator"] == "cpu":
        assert_same_weights(read_checkpoint(tmp_path / "second"), read_checkpoint(tmp_path / "first"))
    assert main(["train", "-cn", str(tmp_path / "first/config.yaml"), "trainer.max_steps=13", "logger=csv"]) == 0
    assert read_checkpoint(tmp_path / "first")["global_step"] == 13


def test_fine_tune_rolls_back_to_ckpt_path_only_once(f5_run, manifest, tmp_path):
    overrides = ["model=f5_tiny", f"init_from={f5_run}", "checkpoint.every_steps=1"]
    assert run_train(manifest, tmp_path / "run", *overrides, "trainer.max_steps=2") == 0
    overrides += [f"ckpt_path={tmp_path}/run/checkpoints/step_0000001.ckpt", "checkpoint.keep=9"]
    for steps in (3, 4):
        assert run_train(manifest, tmp_path / "run", *overrides, f"trainer.max_steps={steps}") == 0
    assert [path.name for path in (tmp_path / "run/checkpoints").glob("superseded_*")] == ["superseded_1"]


def test_the_validation_manifest_that_prepare_wrote_is_used(manifest, tmp_path):
    assert main(["prepare", str(manifest), "--output", str(tmp_path / "prepared"), "--valid-clips=5"]) == 0
    prepared = tmp_path / "prepared/train.tsv"
    assert run_train(prepared, tmp_path / "run", "trainer.max_steps=1") == 0
    assert read_metrics(tmp_path / "run")[-1]["valid/clips"] == "5"
    assert read_checkpoint(tmp_path / "run")["run"]["settings"]["corpus"].startswith("35 clips")
    assert run_train(prepared, tmp_path / "held_out", "trainer.max_steps=1", "data.valid_manifest=null") == 0
    assert read_metrics(tmp_path / "held_out")[-1]["valid/clips"] == "2"


def build_config(*overrides):
    return TrainConfig.from_dict(compose_config(overrides), "the configuration")


def test_limits_are_derived_from_the_corpus_unless_set_explicitly(manifest, tmp_path):
    def resolve_limits(*overrides):
        with open_run_plan(
            build_config(f"data.train_manifest={manifest}", f"run_dir={tmp_path}/run", *overrides)
        ) as plan:
            return plan.limits.steps, plan.limits.seconds

    assert resolve_limits() == (2000, None)
    assert resolve_limits("trainer.max_time=00:01:00:00") == (None, 3600)
    assert resolve_limits("trainer.max_time=00:01:00:00", "trainer.max_steps=7") == (7, 3600)

    def compute_max_steps(hours, update_frames):
        return resolve_auto_max_steps(build_config().trainer, hours, hours * 3600 * 93.75 / update_frames, False, None)

    assert compute_max_steps(22 / 60, 2400) < 12_000
    assert compute_max_steps(585, 307_200) == 600_000


@pytest.mark.parametrize(("alias", "expected"), [("16", "16-mixed"), ("bf16", "bf16-mixed"), ("32", "32-true")])
def test_precision_alias_resolves_to_its_full_name(alias, expected):
    config = TrainConfig.from_dict(compose_config([f"trainer.precision={alias}"]), "the configuration")
    assert config.trainer.precision == expected


@pytest.mark.parametrize("precision", ["64", "64-true", "transformer-engine"])
def test_precision_without_float32_weights_is_rejected(manifest, tmp_path, capsys, precision):
    assert run_train(manifest, tmp_path / "run", f"trainer.precision={precision}") == 2
    assert "the weights must be float32" in capsys.readouterr().err


def test_overrides_are_validated_together_with_the_inherited_settings(turbo_run, f5_run, manifest, tmp_path, capsys):
    def run_finetuning(base, run_dir, *overrides):
        paths = [f"init_from={base}", f"data.train_manifest={manifest}", f"run_dir={run_dir}"]
        limits = ["trainer.max_steps=1", "recipe.aligner_steps=1", "data.batch_frames=200", "previews.count=0"]
        return main(["train", *paths, *limits, "logger=csv", *overrides])

    assert run_finetuning(turbo_run, tmp_path / "turbo", "model.residual_spread=6") == 0
    expected = read_checkpoint(turbo_run)["model_spec"]["architecture"] | {"residual_spread": 6}
    assert read_checkpoint(tmp_path / "turbo")["model_spec"]["architecture"] == expected
    for base, override, message in [
        (f5_run, "model.residual_spread=6", "residual_spread needs a learnt_alignment"),
        (turbo_run, "model.residual_spread=-1", "model.residual_spread: Input should be greater than or equal to 0"),
        (turbo_run, "model.residual_sprad=6", "Did you mean 'residual_spread'?"),
        (turbo_run, "audio.n_fft=512", "audio.n_fft: 1024 -> 512"),
    ]:
        assert run_finetuning(base, tmp_path / "rejected", override) == 2
        assert message in capsys.readouterr().err


def test_lightning_private_state_is_accessed_in_one_file():
    private = re.compile(r"fit_loop|_connector\b|(trainer|module)\._[a-z]|ignore\[attr-defined\]|module: Any")
    files = [path.name for path in (ROOT / "f5_lightning/training").rglob("*.py") if private.search(path.read_text())]
    assert files == ["lightning_internals.py"]

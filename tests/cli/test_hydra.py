"""Standard Hydra features: sweeps, launchers and custom primary configs."""

import sys

import pytest
import yaml
from support import (
    ROOT,
    build_train_arguments,
    get_log_path,
    read_checkpoint,
    read_metrics,
    read_run_config,
    read_wandb_records,
    start_process,
    wait_for_step,
)

from f5_lightning.cli.main import main

pytestmark = pytest.mark.slow


def run_sweep(manifest, directory, *overrides):
    return main(["train", "--multirun", *build_train_arguments(manifest, directory, "trainer.max_steps=2", *overrides)])


def list_job_directories(directory):
    return sorted(path.parent for path in directory.glob("*/checkpoints"))


def parse_job_table(output):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines() if line.startswith("| ")]
    header, _, *body = rows
    return [dict(zip(header, row, strict=True)) for row in body]


def test_each_job_has_a_directory_and_a_wandb_run_and_reuses_them(manifest, tmp_path, capsys):
    assert run_sweep(manifest, tmp_path / "grid", "seed=1,2", "logger=wandb") == 0
    assert [(job.name, read_run_config(job)["seed"]) for job in list_job_directories(tmp_path / "grid")] == [
        ("seed_1", 1),
        ("seed_2", 2),
    ]
    files = sorted((tmp_path / "grid").glob("*/wandb/offline-run-*/*.wandb"))
    runs = [next(record.run for record in read_wandb_records(path) if record.HasField("run")) for path in files]
    assert [(run.display_name, run.run_group) for run in runs] == [("seed_1", "grid"), ("seed_2", "grid")]
    assert runs[0].run_id != runs[1].run_id
    capsys.readouterr()
    assert run_sweep(manifest, tmp_path / "grid", "seed=2,3") == 0
    output = capsys.readouterr().out
    assert output.count("Nothing was trained") == 1
    assert len(list_job_directories(tmp_path / "grid")) == 3
    for row, seed in zip(parse_job_table(output), (2, 3), strict=True):
        run_dir = tmp_path / f"grid/seed_{seed}"
        assert (row["overrides"], row["status"], row["run_dir"]) == (f"seed={seed}", "finished", str(run_dir))
        final_metrics = read_metrics(run_dir)[-1]
        for name in ("step", "train/loss", "valid/loss"):
            assert float(row[name]) == pytest.approx(float(final_metrics[name]), abs=5e-5)
        assert row["best valid/loss"] == row["valid/loss"]
    assert not list(tmp_path.glob("grid/.jobs-*"))


def test_a_sweep_over_paths_assigns_each_fine_tune_its_own_base(manifest, f5_run, turbo_run, tmp_path):
    overrides = [f"init_from={f5_run},{turbo_run}", f"data.train_manifest={manifest}", f"run_dir={tmp_path}/grid"]
    assert main(["train", "-m", *overrides, "trainer.max_steps=1", "logger=csv", "previews.count=0"]) == 0
    actual = {
        config["init_from"]: config["model"] for config in map(read_run_config, list_job_directories(tmp_path / "grid"))
    }
    assert actual == {str(base): read_run_config(base)["model"] for base in (f5_run, turbo_run)}


def test_an_input_error_in_a_sweep_prints_one_message(manifest, tmp_path, capsys):
    assert run_sweep(manifest, tmp_path / "grid", "recipe.learning_rat=1,2") == 2
    output, errors = capsys.readouterr()
    assert "Did you mean 'learning_rate'?" in errors
    assert [row["status"] for row in parse_job_table(output)] == ["failed", "failed"]


def test_several_values_without_multirun_name_the_flag(capsys):
    assert main(["train", "seed=1,2"]) == 2
    assert "seed has several values. Add --multirun" in capsys.readouterr().err


def test_optuna_gets_the_best_validation_metric(manifest, tmp_path, capsys):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "recipe.learning_rate=tag(log,interval(1e-4,1))"]
    assert run_sweep(manifest, tmp_path / "search", *search, "trainer.val_check_interval=1") == 0
    losses = {
        read_run_config(job)["recipe"]["learning_rate"]: min(float(row["valid/loss"]) for row in read_metrics(job))
        for job in list_job_directories(tmp_path / "search")
    }
    result = yaml.safe_load((tmp_path / "search/optimization_results.yaml").read_text())
    assert len(losses) == 3
    assert result["best_value"] == pytest.approx(min(losses.values()))
    assert list(result["best_params"].values()) == [min(losses, key=losses.get)]
    table_losses = [float(row["best valid/loss"]) for row in parse_job_table(capsys.readouterr().out)]
    assert sorted(table_losses) == pytest.approx(sorted(losses.values()), abs=5e-5)


@pytest.mark.extended
def test_submitit_runs_a_job_on_two_devices(manifest, tmp_path, capsys):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    assert run_sweep(manifest, tmp_path / "grid", "hydra/launcher=submitit_local", "trainer.devices=choice(2)") == 0
    (job,) = list_job_directories(tmp_path / "grid")
    assert read_checkpoint(job)["F5DataModule"]["position"] == 2 * 2
    assert [(row["status"], row["step"]) for row in parse_job_table(capsys.readouterr().out)] == [("finished", "2")]


def test_a_signal_saves_the_job_and_ends_the_sweep(manifest, tmp_path):
    directory = tmp_path / "grid"
    arguments = build_train_arguments(manifest, directory, "seed=1,2", "trainer.max_steps=-1")
    with start_process(sys.executable, ROOT / "train.py", "-m", *arguments, log=get_log_path(directory)) as process:
        wait_for_step(process, directory / "seed_1", 1)
        process.terminate()
        assert process.wait(60) == 143, get_log_path(directory).read_text()
    assert list_job_directories(directory) == [directory / "seed_1"]
    assert [row["status"] for row in parse_job_table(get_log_path(directory).read_text())] == ["stopped"]


def test_a_custom_primary_config_extends_the_built_in_one(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text(
        "defaults:\n  - train\n  - override model: f5_tiny\n  - _self_\n"
        "seed: 5\nmodel:\n  depth: ${seed}\nrun_dir: ${hydra:runtime.cwd}/mine\n"
    )
    flags = ["train", "--config-path", str(tmp_path), "--config-name", "mine", "seed=6", "--cfg", "job", "--resolve"]
    assert main([*flags, "-p", "model"]) == 0
    assert yaml.safe_load(capsys.readouterr().out).items() >= {"depth": 6, "hidden_size": 192}.items()
    assert main([*flags, "model=f5_base", "-p", "model.hidden_size"]) == 0
    assert capsys.readouterr().out == "1024\n"
    assert main(["train", "--config-path", str(tmp_path), "--config-name", "yours"]) == 2
    assert "has no yours.yaml" in capsys.readouterr().err
    assert main(["train", "--cfg", "hydra", "-p", "hydra.job.name"]) == 0
    assert capsys.readouterr().out == "train\n"

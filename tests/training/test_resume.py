"""Resumed runs, compared with an uninterrupted baseline run."""

import os
import resource
import shutil
import signal
import sys

import pytest
from support import (
    ROOT,
    assert_same_weights,
    build_train_arguments,
    get_log_path,
    read_checkpoint,
    read_files,
    read_metrics,
    run_train,
    start_process,
    start_training,
    train_in_new_process,
    wait_for_step,
    write_corpus,
)

from f5_lightning import F5LightningModule

pytestmark = pytest.mark.slow
RUN_OVERRIDES = [
    "trainer.max_steps=12",
    "trainer.accumulate_grad_batches=2",
    "trainer.val_check_interval=4",
    "trainer.log_every_n_steps=3",
    "checkpoint.every_steps=1",
    "checkpoint.keep=20",
]


def drop_speed_metrics(rows):
    return [{name: value for name, value in row.items() if not name.startswith("speed/")} for row in rows]


def list_checkpoint_names(run_dir):
    return sorted(path.name for path in (run_dir / "checkpoints").iterdir())


@pytest.fixture(scope="module")
def baseline_run(manifest, tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("runs") / "baseline_run"
    assert run_train(manifest, run_dir, *RUN_OVERRIDES) == 0
    return run_dir


@pytest.fixture
def run_copy(baseline_run, tmp_path):
    return shutil.copytree(baseline_run, tmp_path / "run")


@pytest.mark.parametrize(
    ("ranks", "model"), [(1, "f5_tiny"), pytest.param(3, "turbo_tiny", marks=pytest.mark.extended)]
)
def test_kills_and_signals_to_the_process_group_change_nothing(manifest, tmp_path, ranks, model):
    overrides = [
        f"model={model}",
        f"trainer.devices={ranks}",
        "trainer.max_steps=40",
        "trainer.accumulate_grad_batches=3",
        "trainer.log_every_n_steps=1",
        "trainer.val_check_interval=12",
        "checkpoint.every_steps=5",
        "data.num_workers=1",
        "recipe.ema_start=0",
        "recipe.ema_every=1",
    ]
    train_in_new_process(manifest, tmp_path / "baseline_run", *overrides)
    run_dir = tmp_path / "interrupted"
    saved_steps = [0]
    for signal_number in (signal.SIGKILL, signal.SIGTERM):
        with start_training(manifest, run_dir, *overrides) as process:
            wait_for_step(process, run_dir, saved_steps[-1] + 7)
            os.killpg(process.pid, signal_number)
            assert process.wait(60) == (143 if signal_number == signal.SIGTERM else -signal_number), get_log_path(
                run_dir
            ).read_text()
        saved_steps.append(read_checkpoint(run_dir)["global_step"])
        if signal_number == signal.SIGTERM:
            assert saved_steps[-1] == int(read_metrics(run_dir)[-1]["step"])
    assert saved_steps == sorted(set(saved_steps))
    assert saved_steps[-1] < 40
    output = train_in_new_process(manifest, run_dir, *overrides)

    assert output.count("Resuming from") == 2
    assert "Traceback" not in output
    assert_same_weights(read_checkpoint(run_dir), read_checkpoint(tmp_path / "baseline_run"))
    actual = read_metrics(run_dir)
    expected = read_metrics(tmp_path / "baseline_run")
    assert [(row["step"], row["train/loss"]) for row in actual] == [
        (row["step"], row["train/loss"]) for row in expected
    ]
    assert actual[-1]["valid/clips"] == "2"


@pytest.mark.parametrize("step", [4, 7])
def test_ckpt_path_continues_in_another_directory(manifest, baseline_run, tmp_path, step):
    start = baseline_run / "checkpoints" / f"step_{step:07d}.ckpt"
    assert run_train(manifest, tmp_path / "run", *RUN_OVERRIDES, f"ckpt_path={start}", "data.num_workers=2") == 0
    assert_same_weights(read_checkpoint(tmp_path / "run"), read_checkpoint(baseline_run))
    assert read_checkpoint(tmp_path / "run")["run"]["id"] != read_checkpoint(baseline_run)["run"]["id"]
    assert drop_speed_metrics(read_metrics(tmp_path / "run")) == drop_speed_metrics(
        row for row in read_metrics(baseline_run) if int(row["step"]) > step
    )


def test_rollback_keeps_later_checkpoints_and_happens_only_once(manifest, baseline_run, run_copy, capsys):
    overrides = [*RUN_OVERRIDES, f"ckpt_path={run_copy}/checkpoints/step_0000005.ckpt", "trainer.max_steps=8"]
    assert run_train(manifest, run_copy, *overrides) == 0
    assert read_checkpoint(run_copy)["global_step"] == 8
    assert read_metrics(run_copy)[-1]["step"] == "8"
    assert_same_weights(read_checkpoint(run_copy, "superseded_1/step_0000012"), read_checkpoint(baseline_run))
    capsys.readouterr()
    assert run_train(manifest, run_copy, *overrides, "trainer.max_steps=9") == 0
    assert "at step 8." in capsys.readouterr().out
    assert "superseded_2" not in list_checkpoint_names(run_copy)


@pytest.mark.parametrize("damage", ["truncated", "flipped bytes"])
def test_corrupt_checkpoint_is_reported_and_skipped(manifest, baseline_run, run_copy, capsys, damage):
    for name in ("last", "best", "step_0000012"):
        path = run_copy / "checkpoints" / f"{name}.ckpt"
        content = path.read_bytes()
        middle = len(content) // 2
        path.write_bytes(content[:middle] + (b"" if damage == "truncated" else b"x" * 5000 + content[middle + 5000 :]))
    assert run_train(manifest, run_copy, *RUN_OVERRIDES) == 0
    output = capsys.readouterr().out
    assert "step_0000012.ckpt is damaged" in output
    assert "at step 11." in output
    assert_same_weights(read_checkpoint(run_copy), read_checkpoint(baseline_run))
    assert drop_speed_metrics(read_metrics(run_copy)) == drop_speed_metrics(read_metrics(baseline_run))


def test_run_without_an_intact_checkpoint_does_not_restart(manifest, run_copy, capsys):
    for path in (run_copy / "checkpoints").iterdir():
        path.write_bytes(b"")
    assert run_train(manifest, run_copy, *RUN_OVERRIDES) == 2
    assert "Every checkpoint" in capsys.readouterr().err


def test_retention_is_bounded_and_the_best_is_kept_with_its_ema(manifest, tmp_path):
    # This learning rate makes the validation loss fluctuate, so that the best step is not the last.
    overrides = ["checkpoint.keep=2", "trainer.val_check_interval=1", "model=f5_tiny", "recipe.learning_rate=3"]
    assert run_train(manifest, tmp_path / "run", *RUN_OVERRIDES, *overrides) == 0
    assert list_checkpoint_names(tmp_path / "run") == [
        "best.ckpt",
        "last.ckpt",
        "step_0000011.ckpt",
        "step_0000012.ckpt",
    ]
    best = int(min(read_metrics(tmp_path / "run"), key=lambda row: float(row["valid/loss"]))["step"])
    saved = read_checkpoint(tmp_path / "run", "best")
    assert saved["global_step"] == best < 11
    assert len(saved["ema_state_dict"]) == len(saved["state_dict"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.depth=3", "model.depth: 2 -> 3"),
        ("audio.n_mels=80", "audio.n_mels: 100 -> 80"),
        ("data.token_list={tokens}", "vocabulary"),
        ("recipe.optimizer=adamw", "recipe.optimizer: muon -> adamw"),
        ("ckpt_path=missing.ckpt", "no such checkpoint"),
    ],
)
def test_incompatible_setting_change_is_rejected(manifest, run_copy, tmp_path, capsys, change, message):
    (tmp_path / "tokens.txt").write_text("d\nc\nb\na\n<space>\n")
    before = read_files(run_copy)
    assert run_train(manifest, run_copy, *RUN_OVERRIDES, change.format(tokens=tmp_path / "tokens.txt")) == 2
    assert message in capsys.readouterr().err
    assert read_files(run_copy) == before


def test_compatible_setting_changes_resume_and_are_logged(run_copy, tmp_path):
    changes = ["trainer.max_steps=16", "trainer.devices=2", "trainer.accumulate_grad_batches=5", "force_resume=true"]
    output = train_in_new_process(
        write_corpus(tmp_path / "other", clips=30, seed=1), run_copy, *RUN_OVERRIDES, *changes
    )
    for change in ("trainer.max_steps: 12 -> 16", "processes: 1 -> 2", "corpus: 38 clips"):
        assert f"Changed since then: {change}" in output
    assert read_checkpoint(run_copy)["F5DataModule"]["position"] == 12 * 2 + 4 * 2 * 5
    assert [row["step"] for row in read_metrics(run_copy) if row["valid/loss"]] == ["4", "8", "12", "16"]


def test_two_jobs_cannot_share_a_directory_and_sigusr1_saves(manifest, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("f5_lightning.training.run_directory.LOCK_TIMEOUT_SECONDS", 0.1)
    run_dir = tmp_path / "run"
    with start_training(manifest, run_dir, "trainer.max_steps=-1") as process:
        wait_for_step(process, run_dir, 1)
        assert run_train(manifest, run_dir) == 2
        process.send_signal(signal.SIGUSR1)
        assert process.wait(60) == 128 + signal.SIGUSR1
    assert "in use by another job" in capsys.readouterr().err
    assert f"Stopped at step {read_checkpoint(run_dir)['global_step']}." in get_log_path(run_dir).read_text()


def test_failed_write_prints_one_message_and_leaves_the_last_checkpoint_intact(manifest, baseline_run, run_copy):
    def limit_file_size():  # writes fail part of the way through, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    assert run_train(manifest, run_copy, *RUN_OVERRIDES) == 0  # builds the mel store before the limit applies
    before = list_checkpoint_names(run_copy)
    extra_overrides = ["trainer.max_steps=14", "trainer.devices=2", "data.num_workers=1"]
    output = train_in_new_process(
        manifest, run_copy, *RUN_OVERRIDES, *extra_overrides, status=2, preexec_fn=limit_file_size
    )
    assert output.count("Cannot save") == 1
    assert "File too large" in output
    assert "Traceback" not in output
    assert list_checkpoint_names(run_copy) == before
    assert_same_weights(read_checkpoint(run_copy), read_checkpoint(baseline_run))


def test_a_filesystem_without_hard_links_works_too(manifest, baseline_run, tmp_path, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", raise_permission_error)
    assert run_train(manifest, tmp_path / "run", *RUN_OVERRIDES) == 0
    assert_same_weights(read_checkpoint(tmp_path / "run"), read_checkpoint(baseline_run))


def test_an_error_in_validation_does_not_leave_the_process_waiting_for_its_workers(manifest, tmp_path):
    code = (
        "import sys, f5_lightning.training.validation as v; from f5_lightning.cli.main import main;"
        "v.ValidationAccumulator.add_batch = lambda *_: bytearray(2**60); sys.exit(main())"
    )
    arguments = build_train_arguments(manifest, tmp_path / "run", "trainer.val_check_interval=2", "data.num_workers=2")
    with start_process(sys.executable, "-c", code, "train", *arguments, log=tmp_path / "log", cwd=ROOT) as process:
        assert process.wait(120) == 2
    assert "Out of memory" in (tmp_path / "log").read_text()


def test_ctrl_c_saves_and_a_second_one_exits_immediately(manifest, tmp_path, monkeypatch):
    training_step = F5LightningModule.training_step
    handler = signal.getsignal(signal.SIGINT)  # a shell starts background jobs with it ignored

    for presses in (1, 2):

        def run_step_with_sigint(self, batch, batch_idx, presses=presses):
            for _ in range(presses if self.global_step == 2 else 0):
                signal.raise_signal(signal.SIGINT)
            return training_step(self, batch, batch_idx)

        monkeypatch.setattr(F5LightningModule, "training_step", run_step_with_sigint)
        assert run_train(manifest, tmp_path / f"{presses}") == 130
        assert signal.getsignal(signal.SIGINT) is handler
    assert read_checkpoint(tmp_path / "1")["global_step"] == 3
    assert not (tmp_path / "2" / "checkpoints").exists()


def test_launcher_signal_handler_is_called_after_the_checkpoint_is_saved(manifest, tmp_path, monkeypatch):
    steps = []
    previous_handler = signal.signal(
        signal.SIGUSR2, lambda *_: steps.append(read_checkpoint(tmp_path / "run")["global_step"])
    )
    monkeypatch.setattr(F5LightningModule, "on_train_batch_start", lambda *_: signal.raise_signal(signal.SIGUSR2))
    try:
        assert run_train(manifest, tmp_path / "run") == 128 + signal.SIGUSR2
    finally:
        signal.signal(signal.SIGUSR2, previous_handler)
    assert steps == [1]


def test_kill_between_the_final_save_and_linking_is_repaired(manifest, baseline_run, run_copy):
    for name in ("last", "best"):
        shutil.copy(run_copy / "checkpoints/step_0000008.ckpt", run_copy / f"checkpoints/{name}.ckpt")
    assert run_train(manifest, run_copy, *RUN_OVERRIDES) == 0
    for name in ("last", "best"):
        assert_same_weights(read_checkpoint(run_copy, name), read_checkpoint(baseline_run, name))


def test_signal_during_the_final_validation_sets_the_exit_status(manifest, tmp_path, monkeypatch):
    monkeypatch.setattr(F5LightningModule, "on_validation_start", lambda _: signal.raise_signal(signal.SIGUSR1))
    assert run_train(manifest, tmp_path / "run", "trainer.max_steps=2") == 128 + signal.SIGUSR1
    assert read_checkpoint(tmp_path / "run", "best")["global_step"] == 2

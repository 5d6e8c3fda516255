import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
import soundfile
import wandb
from opentelemetry.sdk.metrics import MeterProvider
from support import (
    get_log_path,
    read_checkpoint,
    read_metrics,
    read_wandb_records,
    run_train,
    start_training,
    train_in_new_process,
    wait_for_step,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from f5_lightning.training.loggers import LoggerConfig, close_dashboard_loggers, create_dashboard_loggers

pytestmark = pytest.mark.slow
PREVIEW_OVERRIDES = ["previews.count=1", "sampling.steps=2"]


def read_wandb_history(path):
    histories = (record.history.item for record in read_wandb_records(path) if record.history.item)
    return [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in history}
        for history in histories
    ]


def test_without_a_key_one_offline_run_contains_scalars_audio_and_images(manifest, tmp_path, monkeypatch):
    for name in ("WANDB_MODE", "WANDB_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    # No stored login can be found, and if one were it could reach nothing but a closed port on loopback.
    env = {"HOME": str(tmp_path), "NETRC": str(tmp_path / "netrc"), "WANDB_BASE_URL": "http://127.0.0.1:9"}
    run_dir = tmp_path / "run"
    for steps in (2, 4):
        overrides = ["logger=wandb", f"trainer.max_steps={steps}", "trainer.log_every_n_steps=1", *PREVIEW_OVERRIDES]
        overrides += ["logger.group=ablations", "logger.tags=[small,cpu]", "logger.notes=Short, as a test"]
        output = train_in_new_process(manifest, run_dir, *overrides, env=env | {"HF_HOME": str(tmp_path)})
    assert "W&B logs offline, because there is no API key" in output
    assert "Using Griffin-Lim" in output

    files = sorted(run_dir.glob("wandb/offline-run-*/*.wandb"))
    assert len(files) == 2
    assert files[0].name == files[1].name
    for path in files:
        run = next(record.run for record in read_wandb_records(path) if record.HasField("run"))
        assert run.resume, "without it, `wandb sync` replaces the history of the earlier start"
        assert (run.run_group, sorted(run.tags), run.notes) == ("ablations", ["cpu", "small"], "Short, as a test")
    rows = [row for path in files for row in read_wandb_history(path)]
    losses = {row["trainer/global_step"]: f"{row['train/loss']:.8g}" for row in rows if "train/loss" in row}
    assert losses == {int(row["step"]): row["train/loss"] for row in read_metrics(run_dir)}
    assert list(losses) == [
        1,
        2,
        3,
        4,
    ]
    keys = {key for row in rows for key in row}
    assert keys >= {"valid/loss", "valid/right_text_wins", "train/learning_rate", "train/gradient_norm"}
    assert keys >= {"speed/frames_per_second", "data/padding_share"}
    uploads = {path.read_bytes(): path for path in (files[1].parent / "files/media").rglob("*.*")}
    panels = {
        "step_0000004_0.wav": "samples/audio_0",
        "reference_0.wav": "samples/audio_0",
        "true_recording_0.wav": "samples/audio_0",
        "step_0000004_0.png": "samples/spectrogram_0",
        "step_0000004_0_alignment.png": "samples/alignment_0",
    }
    assert len(uploads) == len(panels)
    for name, panel in panels.items():
        media = uploads[(run_dir / "samples" / name).read_bytes()]
        logged = [value for row in rows for key, value in row.items() if key.startswith(panel)]
        assert media.name in json.dumps(logged)
    captions = [row["samples/audio_0.captions"] for row in rows if "samples/audio_0.captions" in row][-1]
    assert [caption.split()[0] for caption in captions] == ["Model", "Reference:", "True:"]
    texts = [caption.partition(": ")[2] for caption in captions]
    assert texts[0] == texts[2] != texts[1]
    audio_by_text = {line.split("\t")[2]: line.split("\t")[1] for line in manifest.read_text().splitlines()}
    for name, text in [("reference_0.wav", texts[1]), ("true_recording_0.wav", texts[2])]:
        copy, _ = soundfile.read(run_dir / "samples" / name)
        original, _ = soundfile.read(manifest.parent / audio_by_text[text])
        assert copy == pytest.approx(original, abs=1e-4)


def test_tensorboard_gets_scalars_audio_and_images(manifest, tmp_path):
    overrides = ["logger=tensorboard", "trainer.max_steps=2", "previews.vocoder=griffin-lim", *PREVIEW_OVERRIDES]
    assert run_train(manifest, tmp_path / "run", *overrides) == 0
    tags = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload().Tags()
    assert "valid/loss" in tags["scalars"]
    assert tags["audio"] == ["samples/audio_0", "samples/reference_0", "samples/true_recording_0"]
    assert tags["images"] == ["samples/spectrogram_0", "samples/alignment_0"]


def list_descendant_pids(pid):
    children = [
        int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
    ]
    return [descendant for child in children for descendant in (child, *list_descendant_pids(child))]


@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="finds a job's processes through /proc")
def test_sigterm_to_all_job_processes_saves_although_the_wandb_service_exits_first(manifest, tmp_path):
    run_dir = tmp_path / "run"
    overrides = ["logger=wandb", "trainer.log_every_n_steps=1", "trainer.max_steps=-1", "data.num_workers=1"]
    with start_training(manifest, run_dir, *overrides) as process:
        wait_for_step(process, run_dir, 3)
        descendant_pids = list_descendant_pids(process.pid)  # W&B's service has left the process group
        assert any("wandb" in Path(f"/proc/{pid}/comm").read_text() for pid in descendant_pids)
        for pid in descendant_pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        wait_for_step(process, run_dir, int(read_metrics(run_dir)[-1]["step"]) + 30)
        process.terminate()
        assert process.wait(60) == 143, get_log_path(run_dir).read_text()
    assert read_checkpoint(run_dir)["global_step"] == int(read_metrics(run_dir)[-1]["step"])
    output = get_log_path(run_dir).read_text()
    assert "The dashboard failed" in output
    assert "Traceback" not in output
    paths = sorted(run_dir.glob("wandb/offline-run-*/*.wandb"))
    assert len({path.name for path in paths}) == 1  # the name contains the run's id
    assert read_final_state(paths[-1]) == (True, 143)


def read_final_state(path):
    """Return whether an offline run was marked as pre-empted, and its exit code."""
    records = list(read_wandb_records(path))
    (exit_code,) = [record.exit.exit_code for record in records if record.HasField("exit")]
    return any(record.HasField("preempting") for record in records), exit_code


@pytest.mark.parametrize(
    ("stop_signal", "expected"), [(signal.SIGUSR1, (True, 128 + signal.SIGUSR1)), (None, (False, 0))]
)
def test_only_a_stopped_run_is_preempted_and_offline_covers_the_process(tmp_path, monkeypatch, stop_signal, expected):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    dashboards = create_dashboard_loggers(LoggerConfig(offline=True), tmp_path, "abc", {})
    process_mode = wandb.setup().settings.mode
    close_dashboard_loggers(dashboards, False, stop_signal)
    assert process_mode == "offline"  # otherwise W&B starts its telemetry
    (path,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert read_final_state(path) == expected


def test_the_second_shutdown_of_wandbs_telemetry_logs_nothing(tmp_path, caplog):
    provider = MeterProvider(shutdown_on_exit=False)
    close_dashboard_loggers(create_dashboard_loggers(LoggerConfig(), tmp_path, "abc", {}), False, None)
    provider.shutdown()
    provider.shutdown()
    assert "shutdown can only be called once" not in caplog.text


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        ("torch.utils.tensorboard.SummaryWriter.add_scalar", "The dashboard failed"),
        ("torch.utils.tensorboard.SummaryWriter.add_audio", "The dashboard failed"),
        ("f5_lightning.Synthesizer.synthesize", "No preview"),
    ],
)
def test_dashboard_or_preview_failure_does_not_stop_training(manifest, tmp_path, monkeypatch, capsys, broken, message):
    monkeypatch.setattr(broken, lambda *_, **__: 1 / 0)
    overrides = ["logger=tensorboard", "trainer.max_steps=2", "trainer.val_check_interval=1", *PREVIEW_OVERRIDES]
    assert run_train(manifest, tmp_path / "run", *overrides, "previews.vocoder=griffin-lim") == 0
    assert message in capsys.readouterr().out
    assert read_checkpoint(tmp_path / "run")["global_step"] == 2


def test_scorer_failure_does_not_stop_training(manifest, tmp_path, monkeypatch, capsys):
    class OutOfMemoryScorer:
        def __init__(self, config, device):
            pass

        def score_clips(self, *_):
            raise MemoryError

    monkeypatch.setattr("f5_lightning.training.callbacks.scoring.Scorers", OutOfMemoryScorer)
    overrides = ["scoring.count=1", "checkpoint.best_by=wer", "text.language=en", "previews.vocoder=griffin-lim"]
    assert run_train(manifest, tmp_path / "run", *overrides, "trainer.max_steps=2", "sampling.steps=1") == 0
    assert "scoring failed: MemoryError" in capsys.readouterr().out
    assert read_checkpoint(tmp_path / "run")["global_step"] == 2

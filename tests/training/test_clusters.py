"""Multi-node training, simulated by processes on loopback."""

import os
import signal
import socket
import sys
import time
from contextlib import ExitStack, redirect_stdout
from datetime import timedelta

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.utilities import rank_zero_only
from support import (
    ROOT,
    build_train_arguments,
    fork_process,
    get_log_path,
    read_checkpoint,
    read_metrics,
    read_run_config,
    run_train,
    start_process,
    wait_for_step,
)

from f5_lightning import F5LightningModule, InputError
from f5_lightning.cli.compose import compose_config
from f5_lightning.data import aligner_fitting
from f5_lightning.training.hardware import select_hardware
from f5_lightning.training.trainer_config import TrainerConfig

pytestmark = pytest.mark.slow


def find_free_port():
    with socket.socket() as server_socket:
        server_socket.bind(("127.0.0.1", 0))
        return str(server_socket.getsockname()[1])


def test_two_torchrun_nodes_train_and_prepare_once(manifest, tmp_path):
    run_dir = tmp_path / "run"
    port = find_free_port()
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = [
        ROOT / "train.py",
        *build_train_arguments(manifest, run_dir, "trainer.max_steps=3", "trainer.num_nodes=2"),
    ]
    with ExitStack() as exit_stack:
        nodes = [
            exit_stack.enter_context(
                start_process(*launcher, f"--node-rank={node}", *command, log=get_log_path(run_dir))
            )
            for node in (0, 1)
        ]
        assert [node.wait(300) for node in nodes] == [0, 0], get_log_path(run_dir).read_text()
    assert read_checkpoint(run_dir)["F5DataModule"]["position"] == 3 * 2
    assert len([path for path in (tmp_path / "mel_cache").iterdir() if path.is_dir()]) == 1
    assert read_metrics(run_dir)[-1]["valid/clips"] == "2"


FAKE_SRUN = """#!/usr/bin/env bash
# One task on each of two nodes. Only the second is signalled, which must be enough.
export SLURM_STEP_NUM_TASKS=2 SLURM_NTASKS=2 SLURM_LOCALID=0
while [[ $1 == --* ]]; do shift; done
SLURM_PROCID=0 SLURM_NODEID=0 "$@" & first=$!
SLURM_PROCID=1 SLURM_NODEID=1 "$@" & second=$!
trap 'kill -USR1 $second' USR1
while kill -0 $first 2>/dev/null; do wait $first; status=$?; done
wait $second
exit $status
"""


def test_the_sbatch_example_saves_and_requeues(manifest, tmp_path):
    run_dir = tmp_path / "run"
    bin_directory = tmp_path / "bin"
    bin_directory.mkdir()
    for name, script in {"srun": FAKE_SRUN, "scontrol": f'#!/bin/sh\necho "$@" > {tmp_path}/scontrol.txt\n'}.items():
        (bin_directory / name).write_text(script)
        (bin_directory / name).chmod(0o755)
    env = {
        "PATH": os.pathsep.join([str(bin_directory), os.path.dirname(sys.executable), os.environ["PATH"]]),  # noqa: PTH120
        "SLURM_JOB_ID": "4711",
        "SLURM_NNODES": "2",
        "SLURM_NTASKS_PER_NODE": "1",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": find_free_port(),
    }
    command = [
        "bash",
        ROOT / "docs" / "train.sbatch",
        *build_train_arguments(manifest, run_dir, "trainer.max_steps=-1"),
    ]
    with start_process(*command, log=get_log_path(run_dir), env=env, cwd=ROOT) as job:
        wait_for_step(job, run_dir, 10)
        job.send_signal(signal.SIGUSR1)
        assert job.wait(60) == 128 + signal.SIGUSR1, get_log_path(run_dir).read_text()
    assert (tmp_path / "scontrol.txt").read_text() == "requeue 4711\n"
    saved = read_checkpoint(run_dir)
    assert saved["F5DataModule"]["position"] == 2 * saved["global_step"] >= 20


def test_the_sbatch_example_requests_memory():
    assert "\n#SBATCH --mem=" in (ROOT / "docs" / "train.sbatch").read_text()


def set_slurm_variables(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))


def train_two_tasks(monkeypatch, manifest, run_dir, node_count, *overrides):
    """Train as srun's two tasks on `node_count` nodes, and return the output of each."""
    task_count = 2 // node_count
    set_slurm_variables(monkeypatch, STEP_NUM_TASKS=2, NTASKS=2, NNODES=node_count, NTASKS_PER_NODE=task_count)
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", find_free_port())
    log_paths = [run_dir.with_suffix(f".{rank}.log") for rank in (0, 1)]

    def run_task(rank):
        set_slurm_variables(monkeypatch, PROCID=rank, LOCALID=rank % task_count, NODEID=rank // task_count)
        with log_paths[rank].open("w") as output, redirect_stdout(output):
            sys.exit(run_train(manifest, run_dir, f"trainer.num_nodes={node_count}", *overrides))

    with fork_process(run_task, 0) as first, fork_process(run_task, 1) as second:
        for task in (first, second):
            task.join(120)
        assert [first.exitcode, second.exitcode] == [0, 0]
    return [path.read_text() for path in log_paths]


def test_aligner_fit_may_exceed_the_process_group_timeout(manifest, tmp_path, monkeypatch):
    timeout_seconds = 3
    update_count = 16
    compute_losses = aligner_fitting.compute_ctc_losses
    prepare_aligner = F5LightningModule._prepare_aligner

    def compute_losses_slowly(*arguments):
        time.sleep(1.25 * timeout_seconds / update_count)
        return compute_losses(*arguments)

    def prepare_aligner_with_short_timeout(module):
        torch.distributed.barrier()
        torch.distributed.group.WORLD.set_timeout(timedelta(seconds=timeout_seconds))
        prepare_aligner(module)
        torch.distributed.group.WORLD.set_timeout(torch.distributed.default_pg_timeout)

    monkeypatch.setattr(aligner_fitting, "compute_ctc_losses", compute_losses_slowly)
    monkeypatch.setattr(F5LightningModule, "_prepare_aligner", prepare_aligner_with_short_timeout)
    overrides = [f"recipe.aligner_steps={update_count}", "trainer.max_steps=1"]
    first_output, second_output = train_two_tasks(monkeypatch, manifest, tmp_path / "run", 2, *overrides)
    assert "Fitting the aligner" in first_output
    assert "Waiting for rank 0 to fit the aligner." in second_output
    assert "Waiting for all 2 ranks to join the process group." in second_output
    assert read_checkpoint(tmp_path / "run")["F5DataModule"]["position"] == 2


def test_tasks_that_see_only_their_own_device_train_together(manifest, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_GPUS_PER_TASK", "1")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)  # the CPU substitutes for that GPU
    run_dir = tmp_path / "run"
    train_two_tasks(monkeypatch, manifest, run_dir, 1, "trainer.max_steps=2")
    assert read_checkpoint(run_dir)["F5DataModule"]["position"] == 2 * 2
    assert read_metrics(run_dir)[-1]["valid/clips"] == "2"
    assert (read_run_config(run_dir)["trainer"]["devices"], read_run_config(run_dir)["trainer"]["num_nodes"]) == (2, 1)


@pytest.mark.parametrize("binding", [{"GPUS_PER_TASK": 1}, {"TRES_PER_TASK": "cpu=4,gres/gpu=1"}], ids=str)
def test_with_one_gpu_per_task_every_rank_uses_cuda_0(monkeypatch, binding):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    layout = {"STEP_NUM_TASKS": 16, "NTASKS": 16, "NNODES": 2, "NTASKS_PER_NODE": 8}
    set_slurm_variables(monkeypatch, **layout, **binding, PROCID=11, LOCALID=3, NODEID=1)

    monkeypatch.setattr(rank_zero_only, "rank", 0)  # restores what the Trainer overwrites

    def select_test_hardware(devices):
        values = compose_config([f"trainer.devices={devices}", "trainer.num_nodes=2", "trainer.precision=32"])
        return select_hardware(TrainerConfig.from_dict(values["trainer"], "the test's settings"))

    for devices in (8, 1, "auto"):
        hardware = select_test_hardware(devices)
        trainer = Trainer(**hardware.trainer_arguments, plugins=[hardware.environment], logger=False)
        assert (trainer.global_rank, trainer.world_size, hardware.world_size) == (11, 16, 16)
        assert trainer.strategy.root_device == hardware.device == torch.device("cuda:0")
        assert not hardware.is_first_rank
    with pytest.raises(InputError, match=r"Set trainer\.devices=8"):
        select_test_hardware(4)


def test_task_count_that_does_not_match_the_devices_is_rejected(manifest, tmp_path, monkeypatch, capsys):
    slurm = {"STEP_NUM_TASKS": 2, "NTASKS": 2, "NTASKS_PER_NODE": 2, "PROCID": 0, "LOCALID": 0, "NODEID": 0}
    set_slurm_variables(monkeypatch, **slurm)
    assert run_train(manifest, tmp_path / "run") == 2
    assert "--ntasks-per-node=2" in capsys.readouterr().err


def test_srun_without_tasks_per_node_reports_the_required_flag(manifest, tmp_path, monkeypatch, capsys):
    set_slurm_variables(monkeypatch, STEP_NUM_TASKS=2, NTASKS=2, PROCID=0, LOCALID=0, NODEID=0)
    assert run_train(manifest, tmp_path / "run", "trainer.devices=2") == 2
    assert "--ntasks-per-node" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("override", "status"), [("trainer.devices=2", 2), ("trainer.accelerator=gpu", 2), ("trainer.devices=1", 0)]
)
def test_unusable_gpus_report_the_driver_error(manifest, tmp_path, monkeypatch, capsys, override, status):
    def raise_driver_error():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("f5_lightning.training.hardware._has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", raise_driver_error)
    assert run_train(manifest, tmp_path / "run", "trainer.accelerator=auto", "trainer.max_steps=1", override) == status
    assert "driver on your system is too old" in "".join(capsys.readouterr())
    assert (tmp_path / "run").exists() == (status == 0)

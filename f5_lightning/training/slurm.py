"""The tasks that `srun` starts, as a Lightning cluster environment."""

import os

import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment

from f5_lightning.errors import InputError

# The variables of --gpus-per-task, --ntasks-per-gpu and --gpu-bind, and of their generic forms.
GPU_BINDING_VARIABLES = ("SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU", "SLURM_GPU_BIND")
RESOURCE_BINDING_VARIABLES = ("SLURM_TRES_PER_TASK", "SLURM_TRES_BIND")


class SingleDeviceTaskEnvironment(SLURMEnvironment):
    """Each task sees only its own GPU, at index 0. Lightning treats such a task as a node with one device."""

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """The Trainer's counts are derived from the task count, so they cannot disagree with it."""

    def count_tasks_per_node(self, devices: int | str | list[int]) -> int:
        """`devices`, the value of `trainer.devices`, may count the GPUs of a node or of a task."""
        task_count = int(os.environ["SLURM_NTASKS_PER_NODE"])
        if devices not in (task_count, 1, -1, "auto"):
            raise InputError(
                f"SLURM started {task_count} task(s) on each node with one GPU each, but trainer.devices={devices}. "
                f"Set trainer.devices={task_count}, or leave it out."
            )
        return task_count


def create_slurm_environment() -> SLURMEnvironment:
    if "SLURM_NTASKS_PER_NODE" not in os.environ:
        raise InputError(
            f"srun started {count_slurm_tasks()} tasks without saying how many are on each node. In place of -n or "
            "--ntasks, give it --nodes and --ntasks-per-node, equal to trainer.num_nodes and trainer.devices."
        )
    has_own_device = torch.cuda.device_count() == 1 and _has_gpu_binding()
    environment_class = SingleDeviceTaskEnvironment if has_own_device else SLURMEnvironment
    return environment_class(auto_requeue=False)  # its requeueing would save in the middle of a step


def count_slurm_tasks() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))


def _has_gpu_binding() -> bool:
    return any(name in os.environ for name in GPU_BINDING_VARIABLES) or any(
        "gpu" in os.environ.get(name, "") for name in RESOURCE_BINDING_VARIABLES
    )

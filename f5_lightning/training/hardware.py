"""The devices and processes of a run, on this machine or a cluster."""

import logging
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.accelerators import AcceleratorRegistry
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from f5_lightning.acceleration.devices import count_cores, get_training_dtype
from f5_lightning.errors import InputError
from f5_lightning.training.slurm import SingleDeviceTaskEnvironment, count_slurm_tasks, create_slurm_environment
from f5_lightning.training.trainer_config import TrainerConfig

ALWAYS_ALLOWED_CPU_PROCESSES = 4
PRECISIONS = {torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed", None: "32-true"}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    settings: dict[str, Any]
    """The resolved values of the Trainer's `accelerator`, `devices`, `num_nodes` and `precision`."""
    environment: ClusterEnvironment
    device: torch.device
    """This rank's device."""
    devices_on_node: list[torch.device]
    """The devices that are visible to this process."""
    world_size: int
    is_first_rank: bool

    @property
    def starts_other_ranks(self) -> bool:
        """Whether Lightning will run this process's command again for each of the other devices."""
        return self.world_size > 1 and not self.environment.creates_processes_externally

    @property
    def trainer_arguments(self) -> dict[str, Any]:
        """`settings`, with the device and node counts that Lightning requires for `environment`."""
        if isinstance(self.environment, SingleDeviceTaskEnvironment):
            return self.settings | {"devices": 1, "num_nodes": self.world_size}
        return self.settings


def select_hardware(config: TrainerConfig) -> Hardware:
    """Resolve the devices and precision, without starting processes or communicating with other ranks."""
    environment = _detect_cluster_environment()
    devices = config.devices
    nodes = config.num_nodes
    launched_count = _count_launched_processes(environment, devices)
    if launched_count:
        devices = launched_count
        nodes = environment.world_size() // devices
    name = _resolve_accelerator(config.accelerator, devices)
    try:
        accelerator = AcceleratorRegistry.get(name)
        if devices == "auto" or (devices == -1 and name == "cpu"):
            devices = accelerator.auto_device_count()
        visible_devices = 1 if isinstance(environment, SingleDeviceTaskEnvironment) else devices
        node_devices = accelerator.get_parallel_devices(accelerator.parse_devices(visible_devices))
        environment.validate_settings(len(node_devices), nodes)
    except (MisconfigurationException, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Cannot use trainer.accelerator={name} with trainer.devices={devices}: {error}") from error
    world_size = (launched_count or len(node_devices)) * nodes
    if isinstance(environment, SLURMEnvironment) and environment.world_size() != world_size:
        raise InputError(
            f"SLURM started {environment.world_size()} task(s), but trainer.devices x trainer.num_nodes is "
            f"{world_size}. Start one task for each device."
        )
    device = node_devices[environment.local_rank() % len(node_devices)]
    precision = _resolve_precision(config.precision, device)
    settings = {"accelerator": name, "devices": devices, "num_nodes": nodes, "precision": precision}
    is_first_rank = environment.local_rank() == environment.node_rank() == 0
    return Hardware(settings, environment, device, node_devices, world_size, is_first_rank)


def _detect_cluster_environment() -> ClusterEnvironment:
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    # With a single SLURM task, Lightning launches the ranks itself, as it does outside a cluster.
    return LightningEnvironment() if count_slurm_tasks() == 1 else create_slurm_environment()


def _count_launched_processes(environment: ClusterEnvironment, devices: int | str | list[int]) -> int | None:
    """Return the processes on each node if the launcher determines them, or None if `devices` does."""
    if isinstance(environment, TorchElasticEnvironment):
        return int(os.environ["LOCAL_WORLD_SIZE"])
    if isinstance(environment, SingleDeviceTaskEnvironment):
        return environment.count_tasks_per_node(devices)
    return None


def _resolve_accelerator(requested: str, devices: int | str | list[int]) -> str:
    if requested == "gpu" and torch.backends.mps.is_available():
        return "mps"
    if requested not in ("auto", "gpu", "cuda"):
        return requested
    with warnings.catch_warnings(action="ignore"):  # the reason is given below
        if torch.cuda.is_available():
            return "cuda"
        has_gpu = _has_nvidia_gpu()
    fits_cpu = isinstance(devices, int) and devices <= max(count_cores(), ALWAYS_ALLOWED_CPU_PROCESSES)
    if requested == "auto" and (devices in (1, -1, "auto") or (fits_cpu and not has_gpu)):
        if has_gpu:
            log.warning("Training on the CPU, because torch cannot use this machine's GPU: %s", _get_cuda_init_error())
        return "cpu"
    raise InputError(
        f"trainer.accelerator={requested} with trainer.devices={devices} asks for GPUs, but torch cannot use any: "
        f"{_get_cuda_init_error()}\nInstall a torch build that matches the driver, or set trainer.accelerator=cpu."
    )


def _has_nvidia_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    # The count comes from the driver's management library, which works where CUDA itself does not.
    return torch.cuda.device_count() > 0 or any(Path("/dev").glob("nvidia[0-9]*"))


def _get_cuda_init_error() -> str:
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return str(error).partition("\n")[0]
    return "it finds no CUDA device."


def _resolve_precision(requested: str, device: torch.device) -> str:
    if requested == "auto":
        return PRECISIONS[get_training_dtype(device)]
    if requested == "16-mixed" and device.type == "cpu":  # as Lightning would
        return "bf16-mixed"
    return requested

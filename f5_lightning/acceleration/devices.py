"""Device selection and capability checks."""

import os
import re
from importlib.util import find_spec

import torch

from f5_lightning.errors import InputError

VOLTA = 7
AMPERE = 8
MAX_FLASH_HEAD_SIZE = 256
# The GTX 16 series, and the other cards with its chips. float16 is slow on them, and can give NaN.
WITHOUT_TENSOR_CORES = re.compile(r"GTX 16|MX[45]50|\bT(400|500|550|600|1000|1200|2000)\b")


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or else a GPU if there is one."""
    if name is None or name == "auto":
        return torch.device(_get_default_device())
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(f"Cannot use the device '{name}': {reason}. Try cpu, cuda, cuda:1 or mps.") from error


def get_training_dtype(device: torch.device) -> torch.dtype | None:
    """The 16-bit type in which `device` trains faster than in float32, if there is one."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= AMPERE else get_inference_dtype(device)
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return None


def get_inference_dtype(device: torch.device) -> torch.dtype | None:
    """The 16-bit type for inference. On a GPU it is float16, whose three extra mantissa bits benefit attention."""
    if device.type != "cuda":
        return get_training_dtype(device)
    is_too_old = torch.cuda.get_device_capability(device)[0] < VOLTA
    if is_too_old or WITHOUT_TENSOR_CORES.search(torch.cuda.get_device_name(device)):
        return None
    return torch.float16


def supports_flash_attention(device: torch.device, head_size: int) -> bool:
    """Whether torch has a flash kernel for `head_size` on `device`."""
    if device.type != "cuda" or head_size % 8 or head_size > MAX_FLASH_HEAD_SIZE:
        return False
    return torch.backends.cuda.is_flash_attention_available() and torch.cuda.get_device_capability(device)[0] >= AMPERE


def supports_triton(device: torch.device) -> bool:
    """Whether Triton is installed, as it is with torch on Linux, and supports `device`."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= AMPERE and bool(find_spec("triton"))


def _get_default_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def count_cores() -> int:
    """Return the number of cores available to this process, which on a cluster is below the machine's total."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)

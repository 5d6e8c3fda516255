"""The time and the memory that one of our commands takes, start-up included."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

CLI_COMMAND = [sys.executable, "-m", "f5_lightning"]


class ResourceUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} CPU s, {self.peak_megabytes:.0f} MB"


def measure_command(*arguments: str | Path) -> ResourceUsage:
    start = time.perf_counter()
    process = subprocess.Popen([*CLI_COMMAND, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed.")
    return ResourceUsage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)

import os
import runpy
import signal
import subprocess
import sys
import time

import pytest
from support import ROOT

pytestmark = pytest.mark.slow


def test_the_full_check_passes_in_a_cpu_dry_run(tmp_path):
    command = [sys.executable, ROOT / "benchmarks/gpu_check.py", "--rehearse", f"--logs={tmp_path}"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    failures = [path.read_text()[-3000:] for path in tmp_path.glob("*.log") if not path.with_suffix(".json").exists()]
    assert process.returncode == 0, "\n".join([process.stdout, process.stderr, *failures])
    rows = (tmp_path / "table.txt").read_text().splitlines()
    skipped = [row for row in rows if row[40:].startswith("skipped")]
    assert all(row.startswith(("eager upstream", "compiled upstream", "serving", "LoRA")) for row in skipped), skipped
    assert sum("frames/s" in row for row in rows) >= 2


def test_a_part_that_crashes_or_hangs_does_not_affect_the_others(tmp_path):
    parts = runpy.run_path(str(ROOT / "benchmarks/parts.py"))
    callbacks = {
        "crashes": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "hangs": lambda: time.sleep(600),
        "works": lambda: 42,
    }
    selected_parts = [parts["Part"](name, 1 if name == "hangs" else 60, run) for name, run in callbacks.items()]
    outcomes = parts["run_parts"](selected_parts, tmp_path, deadline=time.monotonic() + 100)
    assert [outcome.status for outcome in outcomes.values()] == ["failed", "timed out", "passed"]
    assert outcomes["works"].result == 42
    assert parts["run_parts"](selected_parts, tmp_path, deadline=0)["works"].status == "not run"

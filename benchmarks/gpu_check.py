"""The GPU's tests, then its speed compared with upstream's, with no network or corpus.

make gpu-check
make gpu-check FLAGS="--peer-python PEER/bin/python"    # PEER has F5-TTS 1.2.2
make gpu-check FLAGS=--rehearse                         # all of it on the CPU at a small size, to see that it runs
"""

import argparse
import gc
import logging
import os
import runpy
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, redirect_stdout
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from io import StringIO
from logging.handlers import BufferingHandler
from pathlib import Path

# Each part is a fork, which cannot use CUDA once an import in this process has queried a CUDA device.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
os.environ["TRITON_INTERPRET"] = "1" if "--rehearse" in sys.argv else "0"  # Triton reads it on import

import synthesis_speed
import torch
import training_speed
from parts import Outcome, Part, SkipError, run_parts

from f5_lightning.acceleration.devices import count_cores, get_training_dtype

ROOT = Path(__file__).absolute().parents[1]
TOTAL_TIMEOUT_SECONDS = 510  # which leaves half a minute for this script's imports
PEER_TIMEOUT_SECONDS = 900  # added with a peer, whose compilation takes most of it
TEST_TIMEOUT_SECONDS = 170
BYTES_PER_TEST = 8e9
DRY_RUN_TIMEOUT_FACTOR = 5
SYNTHESIS_CASES = [synthesis_speed.Case(5, synthesis_speed.SENTENCES[1], steps) for steps in (7, 32)]
TEST_SELECTORS = {
    "f5_small killed and resumed": "test_f5_small_is_killed",
    "turbo_small": "test_turbo_small_learns",
    "bf16 and 16-mixed": "test_mixed_precision",
    "LoRA": "test_a_run_starts_from_trained_weights and lora",
    "distillation": "test_a_run_starts_from_trained_weights and distillation",
    "fused kernels": "test_fused_",
    "gradients against float32": "test_training_gradients",
    "synthesis against float32": "test_synthesis",
}
SLOW_IMPORTS = ("pytest", "torch._inductor.compile_fx", "f5_lightning.training.fit")
PEERS = {"eager upstream": False, "compiled upstream": True}


class GpuCheck:
    """Each method is a part, and runs in a separate process."""

    def __init__(self, directory: Path, peer_python: Path | None, is_rehearsal: bool) -> None:
        self.work_directory = directory
        self.peer_python = peer_python
        self.is_dry_run = is_rehearsal
        self.device = torch.device("cpu" if is_rehearsal else "cuda")

    def inspect_machine(self) -> dict:
        if self.is_dry_run:
            return {"line": f"a rehearsal on the CPU, torch {torch.__version__}", "tests_at_once": 1}
        if not torch.cuda.is_available():
            raise SkipError(f"torch {torch.__version__} finds no GPU that it can use. See docs/performance.md.")
        torch.ones(8, 8, device="cuda").square().sum().item()  # fails in a build that has no kernels for this GPU
        properties = torch.cuda.get_device_properties(0)
        tests_at_once = max(1, min(int(properties.total_memory / BYTES_PER_TEST), count_cores() // 2))
        line = f"{properties.name}, {properties.total_memory / 2**30:.0f} GiB, torch {torch.__version__}"
        return {"line": line, "tests_at_once": tests_at_once}

    def run_tests(self, selection: str) -> dict:
        if not find_spec("pytest"):
            raise SkipError("pytest is not installed")
        import pytest

        counts = Counter()
        reasons = []

        class OutcomeCounter:
            def pytest_runtest_logreport(self, report) -> None:
                if report.when == "call" or report.skipped:
                    counts[report.outcome] += 1
                if report.skipped:
                    reasons.append(report.longrepr[2].removeprefix("Skipped: "))

        arguments = [str(ROOT / "tests/gpu"), "-m", "gpu", "-k", selection, "-rA"]
        arguments += ["-p", "no:cacheprovider", "-p", "no:unraisableexception"]
        status = pytest.main(
            [*arguments, f"--basetemp={tempfile.mkdtemp(dir=self.work_directory)}"], plugins=[OutcomeCounter()]
        )
        if status:
            sys.exit(status)
        if not counts["passed"]:
            raise SkipError(reasons[0])
        return {"line": ", ".join([f"{count} {outcome}" for outcome, count in counts.items()] + reasons)}

    def time_training(self, model: str) -> dict:
        result = run_without_fallback(training_speed.time_training, self._create_trial(model), self.work_directory)
        return {"line": training_speed.format_result(result), "speeds": [result["rate"]]}

    def time_upstream_training(self, model: str, compile: bool) -> dict:
        dtype = get_training_dtype(self.device)
        result = training_speed.time_upstream(
            self._create_trial(model), self.work_directory, self._require_peer_python(), dtype, compile
        )
        return {"line": training_speed.format_result(result), "speeds": [result["rate"]]}

    def time_synthesis(self) -> dict:
        with chdir(self.work_directory):
            timing = partial(synthesis_speed.time_synthesis, device=self.device)
            times = run_without_fallback(timing, "base", self._cases, self._repeat_count)
        return self._describe_times(times, training_speed.get_peak_memory(self.device))

    def time_upstream_synthesis(self, compile: bool) -> dict:
        with chdir(self.work_directory):
            result = synthesis_speed.time_upstream(
                self._require_peer_python(), self._cases, self._repeat_count, compile
            )
        return self._describe_times(result["times"], result["memory"])

    def write_synthesis_inputs(self) -> dict:
        model = "f5_tiny" if self.is_dry_run else "f5_base"
        with chdir(self.work_directory):
            synthesis_speed.write_inputs(model)
        return {"line": f"{model} and Vocos, with random weights"}

    def time_serving(self) -> dict:
        script = ROOT / "benchmarks/serving_speed.py"
        short = ["--models=turbo_small", "--sentences=0", "--clients", "1", "32"]
        sys.argv = [str(script), f"--device={self.device}", *(["--rehearse"] if self.is_dry_run else short)]
        try:
            with redirect_stdout(StringIO()) as output:
                runpy.run_path(str(script), run_name="__main__")
        except ModuleNotFoundError as error:
            raise SkipError(f"it needs {error.name}, of the serve extra") from error
        return {"line": output.getvalue().strip()}

    @property
    def _cases(self) -> list[synthesis_speed.Case]:
        return [SYNTHESIS_CASES[0]._replace(steps=2)] if self.is_dry_run else SYNTHESIS_CASES

    @property
    def _repeat_count(self) -> int:
        return 1 if self.is_dry_run else 5

    def _create_trial(self, model: str) -> training_speed.Trial:
        if self.is_dry_run:
            return training_speed.Trial("f5_tiny", self.device, 8, 2, 200, 1)
        return training_speed.Trial.create_default(model, self.device)

    def _require_peer_python(self) -> Path:
        if self.peer_python is None:
            raise SkipError("F5-TTS is not installed here. Name a Python that has it with --peer-python")
        return self.peer_python

    def _describe_times(self, times: list[float], memory: int) -> dict:
        parts = [f"{1000 * time:.0f} ms at {case.steps} steps" for time, case in zip(times, self._cases, strict=True)]
        line = f"{self._cases[0].seconds} s of speech in {' and '.join(parts)}"
        return {"line": f"{line}, in {memory / 1e9:.1f} GB" if memory else line, "speeds": [1 / time for time in times]}


def run_without_fallback(timing, *arguments):
    """A timing from a fallback path would mask a failure of the fast path."""
    warnings = BufferingHandler(capacity=100)
    logging.getLogger("f5_lightning.acceleration.verification").addHandler(warnings)
    result = timing(*arguments)
    if warnings.buffer:
        sys.exit("\n".join([f"Measured {result}, but:", *(record.getMessage() for record in warnings.buffer)]))
    return result


def format_table(outcomes: dict[str, Outcome]) -> str:
    lines = [f"{'Part':<40}{'Status':<11}{'Seconds':>7}  Result"]
    for name, outcome in outcomes.items():
        result = outcome.result["line"] if outcome.status == "passed" else outcome.result
        for peer_name in PEERS:
            peer = outcomes.get(f"{peer_name} {name}")
            if peer and outcome.status == peer.status == "passed":
                pairs = zip(outcome.result["speeds"], peer.result["speeds"], strict=True)
                result += (
                    f"\n{' and '.join(f'{own_value / peer_value:.2f}x' for own_value, peer_value in pairs)} {peer_name}"
                )
        result = result.replace("\n", "\n" + 60 * " ")
        lines.append(f"{name:<40}{outcome.status:<11}{outcome.seconds:>7.0f}  {result}")
    return "\n".join(lines)


def run_check(check: GpuCheck, logs: Path) -> dict[str, Outcome]:
    factor = DRY_RUN_TIMEOUT_FACTOR if check.is_dry_run else 1
    deadline = time.monotonic() + factor * (TOTAL_TIMEOUT_SECONDS + (PEER_TIMEOUT_SECONDS if check.peer_python else 0))

    def create_part(name, seconds, method, *arguments):
        return Part(name, factor * seconds, partial(method, *arguments))

    outcomes = run_parts([create_part("machine", 60, check.inspect_machine)], logs, deadline)
    if outcomes["machine"].status != "passed":
        return outcomes
    # Tests share the GPU. Timed parts use it exclusively, and ours run before the peer's.
    tests = [
        create_part(name, TEST_TIMEOUT_SECONDS, check.run_tests, selection)
        for name, selection in TEST_SELECTORS.items()
    ]
    tests.append(create_part("synthesis inputs", 60, check.write_synthesis_inputs))
    outcomes |= run_parts(tests, logs, deadline, outcomes["machine"].result["tests_at_once"])
    models = ("f5_small", "f5_base")
    timings = [create_part("synthesis", 60, check.time_synthesis)]
    timings += [create_part(f"training {model}", 120, check.time_training, model) for model in models]
    timings.append(create_part("serving", 60, check.time_serving))
    for peer, compile in PEERS.items():
        timings.append(create_part(f"{peer} synthesis", 240, check.time_upstream_synthesis, compile))
        timings += [
            create_part(f"{peer} training {model}", 360, check.time_upstream_training, model, compile)
            for model in models
        ]
    return outcomes | run_parts(timings, logs, deadline)


def preload_modules() -> None:
    """It saves a rehearsal most of its time. Where there is a GPU, the compiler's import might initialize CUDA."""
    for name in SLOW_IMPORTS:
        import_module(name)
    gc.freeze()  # or each part would copy every page that contains an object


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    current_python = Path(sys.executable) if find_spec("f5_tts") else None
    parser.add_argument("--peer-python", type=lambda path: Path(path).absolute(), default=current_python)
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, at a small size")
    parser.add_argument(
        "--logs", type=Path, default=Path("runs/gpu-check"), help="the directory for each part's output"
    )
    options = parser.parse_args()
    os.environ.update(HF_HUB_OFFLINE="1", WANDB_MODE="offline", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    if options.rehearse:
        os.environ.update(F5_LIGHTNING_REHEARSAL="1", CUDA_VISIBLE_DEVICES="")
    options.logs.mkdir(parents=True, exist_ok=True)
    if options.rehearse:
        preload_modules()
    with tempfile.TemporaryDirectory() as directory:
        outcomes = run_check(GpuCheck(Path(directory), options.peer_python, options.rehearse), options.logs.absolute())
    gc.unfreeze()  # or Triton reports its objects as leaks at exit
    summary = format_table(outcomes)
    (options.logs / "table.txt").write_text(summary + "\n")
    print(f"\n{summary}")
    is_complete = all(outcome.status in ("passed", "skipped") for outcome in outcomes.values())
    sys.exit(0 if is_complete and outcomes["machine"].status == "passed" else 1)


if __name__ == "__main__":
    main()

"""Run one of the scripts in `upstream/`, in the peer's own environment."""

import json
import subprocess
from pathlib import Path


def run_upstream_script(python: Path, script: str, request: dict, directory: Path) -> dict:
    command = [python, Path(__file__).absolute().parent / "upstream" / script]
    done = subprocess.run(command, input=json.dumps(request), cwd=directory, text=True, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"Upstream failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])

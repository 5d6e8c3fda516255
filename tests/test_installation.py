"""What the Makefile's targets install, and with which interpreter."""

import shlex
import shutil
import subprocess
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT

COMPILED_SDISTS = {"pesq", "webrtcvad"}
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("make"), reason="needs make")]


def list_commands(*arguments):
    command = ["make", "--dry-run", "--always-make", "--no-print-directory", *arguments]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    return [shlex.split(line) for line in output.splitlines()]


def collect_dependencies(specifiers):
    """Return the names that `specifiers` require transitively, according to the installed metadata."""
    pending = list(map(Requirement, specifiers))
    visited = set()
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        for extra in {"", *requirement.extras}:
            if (name, extra) not in visited:
                visited.add((name, extra))
                declared = [
                    line for distribution in metadata.distributions(name=name) for line in distribution.requires or []
                ]
                children = map(Requirement, declared)
                pending += [child for child in children if not child.marker or child.marker.evaluate({"extra": extra})]
    return {name for name, _ in visited}


@pytest.mark.parametrize("target", ["demo", "test", "setup"])
def test_a_target_installs_nothing_that_needs_a_c_compiler(target):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (install_command,) = [command for command in list_commands(target) if "--editable" in command]
    extras = install_command[-1].strip(".[]").split(",")
    optional = [specifier for extra in extras for specifier in project["optional-dependencies"][extra]]
    names = collect_dependencies(project["dependencies"] + optional)
    assert "encodec" in names  # a dependency of a dependency
    assert not names & COMPILED_SDISTS


def test_on_windows_the_targets_use_the_launcher_and_the_scripts_directory():
    commands = list_commands("OS=Windows_NT", "demo", "test", "lint")
    assert commands[0] == ["py", f"-{(ROOT / '.python-version').read_text().strip()}", "-m", "venv", ".venv"]
    assert all(command[0] == "touch" or command[0].startswith(".venv/Scripts/") for command in commands[1:])

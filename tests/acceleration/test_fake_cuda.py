"""One test for each function of `fake_cuda_cases.py`. They share a subprocess, because the fake patches torch."""

import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from filelock import FileLock
from support import ROOT

CASES_PATH = Path(__file__).with_name("fake_cuda_cases.py")
CASE_NAMES = re.findall(r"(?m)^def (test_\w+)", CASES_PATH.read_text())
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a build of torch with CUDA support"),
]


@pytest.fixture(scope="module")
def case_results(tmp_path_factory):
    """The JUnit `testcase` elements. The subprocess runs once for all xdist workers."""
    base_directory = tmp_path_factory.getbasetemp()
    shared_directory = base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory
    report_path = shared_directory / "fake_cuda.xml"
    with FileLock(shared_directory / "fake_cuda.lock"):
        if not report_path.exists():
            command = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--junitxml={report_path}", CASES_PATH]
            command += [f"--basetemp={shared_directory}/fake_cuda"]
            command += ["-p", "no:unraisableexception"]  # its garbage collections take seconds
            environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
            process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
            assert process.returncode in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), (
                process.stdout + process.stderr
            )
    return list(ElementTree.parse(report_path).iter("testcase"))


@pytest.mark.parametrize("name", CASE_NAMES)
def test_case_passes_on_fake_cuda(case_results, name):
    results = [result for result in case_results if result.get("name").partition("[")[0] == name]
    assert results
    failures = [
        f"{result.get('name')}\n{child.text}"
        for result in results
        for child in result
        if child.tag in ("failure", "error")
    ]
    assert not failures, "\n\n".join(failures)

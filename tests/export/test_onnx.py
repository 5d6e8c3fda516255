import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import ROOT, read_first_clip

from f5_lightning import InputError, OnnxSynthesizer, Synthesizer
from f5_lightning.cli.main import main

pytestmark = pytest.mark.slow
pytest.importorskip("onnxscript")
TORCH_FREE_SCRIPT = """
import sys
sys.modules["torch"] = None
from f5_lightning import OnnxSynthesizer
print(len(OnnxSynthesizer(sys.argv[1]).synthesize("ab cd")))
"""


@pytest.mark.parametrize("run", ["turbo_run", "f5_run"])
def test_an_export_matches_pytorch_and_runs_without_torch(run, request, manifest, vocos_directory, tmp_path):
    run = request.getfixturevalue(run)
    (audio, text) = read_first_clip(manifest)
    directory = tmp_path / "onnx"
    flags = [f"--ref-audio={audio}", f"--ref-text={text}", f"--vocoder={vocos_directory[0]}", "--steps=3"]
    assert main(["export", str(run), "--format=onnx", f"--output={directory}", *flags]) == 0
    assert all(str(ROOT).encode() not in path.read_bytes() for path in directory.iterdir())
    synthesizer = Synthesizer.from_checkpoint(run, vocos_directory[0], quality="best")
    runner = OnnxSynthesizer(directory)
    voice = synthesizer.voice(audio, text)
    options = synthesizer.resolve_options(steps=3)
    for words in ("a", "ab cd"):  # odd and even lengths; tracing covers only one parity
        (chunk,) = synthesizer.plan_text(words, {"": voice}, options)
        for extra in (0, 1):
            infill_request = chunk.to_infill_request(0)._replace(frame_count=chunk.frame_count + extra)
            noise = torch.randn(
                len(infill_request.prefix_mel) + infill_request.frame_count,
                100,
                generator=torch.Generator().manual_seed(infill_request.seed),
            ).numpy()
            mel = runner.sample_mel(
                voice.mel.numpy(), np.array(infill_request.ids), np.array(infill_request.durations or []), noise
            )
            np.testing.assert_allclose(mel, synthesizer.engine.generate_mels([infill_request], options)[0], atol=2e-3)
    np.testing.assert_allclose(runner.vocode_mel(mel), synthesizer.vocoder(torch.from_numpy(mel)).detach(), atol=1e-4)
    samples = int(subprocess.check_output([sys.executable, "-c", TORCH_FREE_SCRIPT, directory]))
    assert samples == len(synthesizer.synthesize("ab cd", voice, steps=1).waveform)
    script = "# Abc\n\n" + 6 * "ab cd dc ba ab cd " + "[pause 1.5] *ab* cd"
    expected = synthesizer.plan_text(script, {"": voice}, options)
    planned = runner.plan_chunks(script)
    assert len(expected) > 3
    assert [replace(chunk, voice=None) for chunk in planned] == [replace(chunk, voice=None) for chunk in expected]
    with pytest.raises(InputError, match="not in the token list"):
        runner.synthesize("xyz")

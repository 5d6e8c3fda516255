"""Upstream's synthesis, for `synthesis_speed.py`, whose files it finds in the working directory. It needs f5-tts."""

import json
import sys
import time

import soundfile
import torch
import torchaudio
from f5_tts.infer.utils_infer import infer_process, load_model, load_vocoder
from f5_tts.model import DiT
from omegaconf import OmegaConf

PROMPT_SECONDS = 5


def read_audio(path: str) -> tuple[torch.Tensor, int]:
    """Replaces `torchaudio.load`, which needs torchcodec and the system's FFmpeg."""
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return torch.from_numpy(samples.T), rate


def main() -> None:
    torchaudio.load = read_audio
    request = json.load(sys.stdin)
    arch = OmegaConf.load("base/config.yaml").model.arch
    arch.torch_compile = request["compile"]
    model = load_model(DiT, arch, "base/model.safetensors", vocab_file="base/vocab.txt")
    vocoder = load_vocoder(is_local=True, local_path=request["vocoder"])

    def time_case(text: str, seconds: float, steps: int) -> float:
        start = time.perf_counter()
        duration = PROMPT_SECONDS + seconds
        infer_process("prompt.wav", request["said"], text, model, vocoder, nfe_step=steps, fix_duration=duration)
        return time.perf_counter() - start

    time_case("Warm up now.", 1, 1)
    times = []
    for seconds, text, steps in request["cases"]:
        times.append(min(time_case(text, seconds, steps) for _ in range(request["repeats"])))
    memory = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0
    print(json.dumps({"times": times, "memory": memory}))


if __name__ == "__main__":
    main()

"""Time to first audio and throughput of `serve` on loopback. Random weights; no corpus and no network.

python benchmarks/serving_speed.py               # turbo_tiny and turbo_small, at 1, 8 and 32 clients
python benchmarks/serving_speed.py --rehearse    # a few seconds, only to see that it runs

The baseline serves like upstream: one whole request at a time. It uses the same model and the same code
for synthesis, so the ratios measure only the scheduling. It needs the `serve` extra.
"""

import argparse
import http.client
import json
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import vocos
import yaml

from f5_lightning import F5TTS, Synthesizer
from f5_lightning.acceleration.devices import count_cores
from f5_lightning.audio.io import load_audio
from f5_lightning.audio.vad import trim_long_pauses
from f5_lightning.audio.vocoders import VOCOS_CLASSES
from f5_lightning.checkpoint.load import LoadedCheckpoint
from f5_lightning.checkpoint.locate import CheckpointLocation
from f5_lightning.checkpoint.spec import ModelSpec
from f5_lightning.cli.compose import compose_config
from f5_lightning.export.safetensors import export_safetensors
from f5_lightning.serving.model_registry import ModelRegistry
from f5_lightning.serving.server import run_background_server
from f5_lightning.serving.service import Service
from f5_lightning.synthesis.chunk import Voice

SAMPLE_RATE = 24_000
BYTES_PER_SECOND = 2 * SAMPLE_RATE
PROMPT_SECONDS = 5
PROMPT_TEXT = "The ferry leaves the island at seven. Nobody on the shore had seen the storm."
# As a voice agent sends them: a sentence to a request.
REQUEST_TEXTS = [
    "She put the letter back in her pocket.",
    "A small dog was sleeping under the table.",
    "They walked home together in the rain.",
    "The old house stood at the end of the road.",
    "It was late when they came in.",
]
SHORT_TEXT = "Hello."


class ResponseTiming(NamedTuple):
    first_audio_seconds: float
    audio_seconds: float


class LoadResult(NamedTuple):
    """Throughputs are seconds of audio for each second."""

    throughput: float
    cpu_throughput: float
    median_latency: float
    max_latency: float

    def __str__(self) -> str:
        return (
            f"{self.throughput:6.2f} audio s/s ({self.cpu_throughput:.2f} per CPU s), "
            f"first audio after {self.median_latency:.3f} s (longest {self.max_latency:.3f} s)"
        )


def write_vocoder(directory: Path, rehearse: bool) -> None:
    """Vocos at its published size."""
    width = 16 if rehearse else 512
    stft = {"n_fft": 1024, "hop_length": 256, "padding": "center"}
    parts = {
        "feature_extractor": {"sample_rate": SAMPLE_RATE, "n_mels": 100, **stft},
        "backbone": {"input_channels": 100, "dim": width, "intermediate_dim": 3 * width, "num_layers": 8},
        "head": {"dim": width, **stft},
    }
    config = {part: {"class_path": VOCOS_CLASSES[part], "init_args": parts[part]} for part in parts}
    directory.mkdir()
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
    torch.save(vocos.Vocos.from_hparams(directory / "config.yaml").state_dict(), directory / "pytorch_model.bin")


def write_model(name: str, directory: Path, rehearse: bool) -> None:
    smaller = ["model.hidden_size=32", "model.depth=1", "model.text_embedding_size=16"] if rehearse else []
    config = compose_config([f"model={name}", *smaller])
    torch.manual_seed(0)
    model = F5TTS([chr(code) for code in range(32, 127)], **config["model"])
    sampling = {"steps": config["sampling"]["steps"]}
    spec = ModelSpec(architecture=model.architecture, tokens=model.tokens, sampling=sampling)
    export_safetensors(
        LoadedCheckpoint(spec, model.state_dict(), CheckpointLocation(Path(name)), "random", "live"),
        directory,
        "f5_lightning",
    )


def create_prompt_voice(synthesizer: Synthesizer) -> Voice:
    speech = load_audio(Path(__file__).parents[1] / "tests/data/speech.opus", SAMPLE_RATE)
    prompt = trim_long_pauses(speech, SAMPLE_RATE)[: PROMPT_SECONDS * SAMPLE_RATE]
    return synthesizer.voice((prompt, SAMPLE_RATE), PROMPT_TEXT)


@contextmanager
def start_sequential_server(synthesizer: Synthesizer, voice: Voice) -> Iterator[str]:
    worker = ThreadPoolExecutor(1)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request_body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            speech = worker.submit(synthesizer.synthesize, request_body["input"], voice).result()
            self.send_response(200)
            self.end_headers()
            self.wfile.write((speech.waveform * 32767).astype(np.int16).tobytes())

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with worker, Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def request_speech(url: str, text: str) -> ResponseTiming:
    start = time.perf_counter()
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("POST", "/v1/audio/speech", json.dumps({"input": text, "response_format": "pcm"}))
        response = connection.getresponse()
        first = response.read(2)
        waited = time.perf_counter() - start
        audio = first + response.read()
    if response.status != 200:
        raise SystemExit(f"status {response.status}: {audio.decode()}")
    return ResponseTiming(waited, len(audio) / BYTES_PER_SECOND)


def measure_load(url: str, clients: int, requests: int) -> LoadResult:
    """Each client sends its next request as soon as it has the last one's audio."""
    texts = [REQUEST_TEXTS[number % len(REQUEST_TEXTS)] for number in range(max(requests, clients))]
    start = time.perf_counter()
    cpu_start = time.process_time()
    with ThreadPoolExecutor(clients) as pool:
        responses = list(pool.map(lambda text: request_speech(url, text), texts))
    seconds = time.perf_counter() - start
    cpu_seconds = time.process_time() - cpu_start
    audio_seconds = sum(response_data.audio_seconds for response_data in responses)
    waits = [response_data.first_audio_seconds for response_data in responses]
    return LoadResult(audio_seconds / seconds, audio_seconds / cpu_seconds, statistics.median(waits), max(waits))


def measure_short_text_latency(url: str, sentences: int, repeats: int) -> tuple[float, float]:
    """The median seconds that one word takes on an idle server, and when it is sent just after a long text."""
    idle_latency = statistics.median(request_speech(url, SHORT_TEXT).first_audio_seconds for _ in range(repeats))
    long_text = " ".join(REQUEST_TEXTS[number % len(REQUEST_TEXTS)] for number in range(sentences))
    contended_latencies = []
    with ThreadPoolExecutor(1) as pool:
        for repeat in range(repeats):
            long_answer = pool.submit(request_speech, url, long_text)
            time.sleep((0.5 + repeat) * idle_latency)  # each repeat arrives at a different stage of the long request
            contended_latencies.append(request_speech(url, SHORT_TEXT).first_audio_seconds)
            long_answer.result()
    return idle_latency, statistics.median(contended_latencies)


def measure_server(server_name: str, url: str, options: argparse.Namespace) -> dict[int, LoadResult]:
    request_speech(url, SHORT_TEXT)
    loads = {}
    for clients in options.clients:
        if options.device != "cpu":  # a GPU chooses kernels for each new shape
            measure_load(url, clients, options.requests)
        loads[clients] = measure_load(url, clients, options.requests)
        print(f"  {server_name}, {clients:2} client(s): {loads[clients]}", flush=True)
    if options.sentences:
        idle_latency, contended_latency = measure_short_text_latency(url, options.sentences, options.repeats)
        print(
            f"  {server_name}, one word: {idle_latency:.3f} s alone, "
            f"{contended_latency:.3f} s behind a long text ({contended_latency / idle_latency:.1f}x)"
        )
    return loads


def compare_servers(name: str, directory: Path, options: argparse.Namespace) -> None:
    write_model(name, directory / name, options.rehearse)
    synthesizer = Synthesizer.from_checkpoint(directory / name, directory / "vocos", options.device)
    voice = create_prompt_voice(synthesizer)
    print(f"{name}: {synthesizer.engine.precision} on {options.device}, {synthesizer.spec.sampling.steps} steps")
    peer = {}
    own_loads = {}
    if options.only != "scheduler":
        with start_sequential_server(synthesizer, voice) as url:
            peer = measure_server("one at a time", url, options)
    if options.only != "one-at-a-time":
        registry = ModelRegistry(name, lambda _: synthesizer)
        with run_background_server(Service(registry, {"default": voice}, {})) as url:
            own_loads = measure_server("scheduler", url, options)
    for clients, load in own_loads.items():
        min_client_count = min(own_loads)
        gain = load.throughput / own_loads[min_client_count].throughput
        summary = f"  {clients:2} client(s): {gain:.2f}x the throughput of {min_client_count}"
        if peer:
            summary += f", {load.throughput / peer[clients].throughput:.2f}x that of one at a time"
        print(summary, flush=True)


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["turbo_tiny", "turbo_small"])
    parser.add_argument("--clients", type=int, nargs="*", default=[1, 8, 32])
    parser.add_argument("--requests", type=int, default=64 if on_gpu else 32, help="for each number of clients")
    parser.add_argument("--sentences", type=int, default=12, help="in the long text; 0 leaves that part out")
    parser.add_argument("--repeats", type=int, default=3, help="of the one word")
    parser.add_argument("--only", choices=["scheduler", "one-at-a-time"], help="leave the other side out")
    parser.add_argument("--device", default="cuda" if on_gpu else "cpu")
    parser.add_argument("--rehearse", action="store_true", help="very small networks and few requests")
    if parser.parse_args().rehearse:
        parser.set_defaults(models=["turbo_tiny"], clients=[1, 4], requests=4, sentences=5, repeats=1)
    options = parser.parse_args()
    print(f"{torch.get_num_threads()} thread(s) on {count_cores()} core(s)")
    with tempfile.TemporaryDirectory() as directory:
        write_vocoder(Path(directory, "vocos"), options.rehearse)
        for name in options.models:
            compare_servers(name, Path(directory), options)


if __name__ == "__main__":
    main()

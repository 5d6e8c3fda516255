"""A shared run and server, whose batches the tests can inspect and block."""

import socket
import threading
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import soundfile
from support import RATE, SENTENCES, SPEECH_PATH, generate_tones, import_dependency, run_train

from f5_lightning import Synthesizer

# The model's vocabulary has no capitals, commas or accents.
PANGRAM = "the quick brown fox jumps over a lazy dog."


class ServerHarness:
    """Serves the voices Anna and Ben. `batches` has the infill requests of each batch that has started."""

    def __init__(self, run):
        self.run = run
        self.url = None
        self.loaded_synthesizers = []
        self.batches = []
        self._blocked_batch_index = None
        self._unblock_event = threading.Event()
        self._exit_stack = ExitStack()
        self.synthesizer = self._load_synthesizer(run)
        self.voices = {
            "Anna": self.synthesizer.voice(f"{SPEECH_PATH}#t=0,2.5", SENTENCES[0]),
            "Ben": self.synthesizer.voice(f"{SPEECH_PATH}#t=2.5,5.7", SENTENCES[1]),
        }
        self._generate_mels = self.synthesizer.engine.generate_mels
        self.synthesizer.engine.generate_mels = self._record_and_generate_mels

    @property
    def port(self):
        return int(self.url.rpartition(":")[2]) if self.url else 0

    @property
    def started_chunk_count(self):
        return sum(map(len, self.batches))

    def start_server(self):
        from f5_lightning.serving.model_registry import ModelRegistry
        from f5_lightning.serving.server import run_background_server
        from f5_lightning.serving.service import Service

        registry = ModelRegistry(
            str(self.run), lambda path: self._load_synthesizer(path) if ".ckpt" in path else self.synthesizer
        )
        service = Service(registry, self.voices, {"steps": 2})
        self.url = self._exit_stack.enter_context(run_background_server(service, self.port))

    def stop_server(self):
        self._exit_stack.close()

    @contextmanager
    def block_batch(self, batch):
        """Block the batch with the 0-based index `batch` until the context exits."""
        self.batches.clear()
        self._unblock_event.clear()
        self._blocked_batch_index = batch
        try:
            yield
        finally:
            self._blocked_batch_index = None
            self._unblock_event.set()

    def get_active_request_count(self):
        import httpx

        return httpx.get(f"{self.url}/health", trust_env=False, verify=False).json()["requests"]

    def send_raw_request(self, body, port=None, token=""):
        connection = socket.create_connection(("127.0.0.1", port or self.port), timeout=60)
        head = f"POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        connection.sendall(f"{head}Authorization: Bearer {token}\r\n\r\n{body}".encode())
        return connection

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def _load_synthesizer(self, path):
        synthesizer = Synthesizer.from_checkpoint(path, "griffin-lim", quality="best", asr_model="not/there")
        synthesizer.vocoder.ITERATIONS = 1  # fast, and does not amplify rounding errors
        self.loaded_synthesizers.append(synthesizer)
        return synthesizer

    def _record_and_generate_mels(self, infill_requests, sampling):
        is_blocked = len(self.batches) == self._blocked_batch_index
        self.batches.append(infill_requests)
        if is_blocked:
            assert self._unblock_event.wait(100)
        return self._generate_mels(infill_requests, sampling)


@pytest.fixture(scope="session")
def lower_case_run(tmp_path_factory):
    """A run whose longest clip lasts 12 s, so references of over 8 s are truncated."""
    directory = tmp_path_factory.mktemp("serving")
    random = np.random.default_rng(0)
    rows = []
    for index, text in enumerate([PANGRAM, " ".join([PANGRAM] * 2), " ".join([PANGRAM] * 3)] * 2):
        letters = "".join(random.choice(list("abcd"), round(1.15 * len(text))))
        soundfile.write(directory / f"{index}.wav", generate_tones(letters, random), RATE)
        rows.append(f"{index}\t{index}.wav\t{text}\n")
    (directory / "train.tsv").write_text("".join(rows))
    overrides = ["trainer.max_steps=2", "checkpoint.every_steps=1", "data.batch_frames=1200"]
    assert run_train(directory / "train.tsv", directory / "fox", *overrides) == 0
    return directory / "fox"


@pytest.fixture(scope="session")
def server(lower_case_run):
    import_dependency("uvicorn")
    server = ServerHarness(lower_case_run)
    server.start_server()
    yield server
    server.stop_server()

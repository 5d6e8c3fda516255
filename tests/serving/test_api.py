"""The requests are those of livekit-plugins-openai 1.8, Home Assistant 2026.12, Pipecat 1.15 and Open WebUI 0.12."""

import base64
import io
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import RATE, SENTENCES, SPEECH_PATH, import_dependency, start_process

from f5_lightning.audio.io import load_audio
from f5_lightning.cli.main import main

pytestmark = pytest.mark.slow
import_dependency("uvicorn")
openai = import_dependency("openai")
httpx = import_dependency("httpx")
TOKEN = "a secret of some length"
LONG_TEXT = " ".join(SENTENCES * 5)
LONG_PAUSE_BODY = json.dumps({"input": "one. [pause 600] two.", "response_format": "pcm"})


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def client(server):
    http_client = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0, http_client=http_client) as client:
        yield client


def decode_pcm(pcm):
    return np.frombuffer(pcm, "<i2") / 32768


def request_samples(client, text, voice="anna", **options):
    return decode_pcm(
        client.audio.speech.create(model="f5", voice=voice, input=text, response_format="pcm", **options).content
    )


def assert_waveforms_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-3 * np.abs(expected).max() + 1 / 32768)


def assert_matches_synthesis(server, text, samples, voice="Anna", **options):
    assert_waveforms_close(
        samples, server.synthesizer.synthesize(text, server.voices[voice], steps=2, **options).waveform
    )


def test_the_openai_client_gets_the_synthesizers_speech_in_every_format(server, client, tmp_path):
    text = f"[pause 0.2] {SENTENCES[2]} [pause 2.5] {SENTENCES[3]} [pause 0.1]"
    expected = server.synthesizer.synthesize(text, server.voices["Ben"], steps=2, speed=1.5, seed=3).waveform
    payload = {"model": "tts-1", "voice": {"id": "ben"}, "input": text, "speed": 1.5, "extra_body": {"seed": 3}}
    speech = client.audio.speech
    assert_waveforms_close(decode_pcm(speech.create(**payload, response_format="pcm").content), expected)
    for name in ("wav", "flac"):
        samples, rate = soundfile.read(io.BytesIO(speech.create(**payload, response_format=name).content))
        assert rate == RATE
        assert_waveforms_close(samples, expected)
    for name in ("mp3", "opus", "aac"):
        speech.create(**payload, response_format=name).write_to_file(tmp_path / f"speech.{name}")
        assert len(load_audio(tmp_path / f"speech.{name}", RATE)) == pytest.approx(len(expected), abs=3000)


def test_livekit_gets_events_from_the_first_chunk_on(server, client):
    text = " ".join(SENTENCES)
    payload = {"model": "gpt-4o-mini-tts", "voice": "ash", "input": text, "response_format": "mp3", "speed": 1.0}
    with ExitStack() as exit_stack:
        with server.block_batch(batch=1):
            streaming = client.audio.speech.with_streaming_response
            response = exit_stack.enter_context(streaming.create(**payload, stream_format="sse"))
            lines = filter(None, response.iter_lines())
            first = next(lines)
        *deltas, done = [json.loads(line.removeprefix("data: ")) for line in [first, *lines]]
    assert response.headers["content-type"].startswith("text/event-stream")
    assert response.request_id
    assert {delta["type"] for delta in deltas} == {"speech.audio.delta"}
    assert done["type"] == "speech.audio.done"
    assert done["usage"]["total_tokens"] > done["usage"]["output_tokens"] > done["usage"]["input_tokens"] > 0
    audio = b"".join(base64.b64decode(delta["audio"]) for delta in deltas)
    assert len(audio) == len(client.audio.speech.create(**payload).content)
    assert soundfile.info(io.BytesIO(audio)).format == "MP3"


def test_home_assistant_lists_models_and_sends_instructions(server, client):
    assert [model.id for model in client.models.list()] == ["fox"]
    assert_matches_synthesis(server, "Done.", request_samples(client, "Done.", "marin", instructions="None", speed=1.0))


def test_pipecats_openai_voice_names_select_the_default_voice(server, client):
    assert_matches_synthesis(server, "Hello.", request_samples(client, "Hello.", "alloy"))


def test_open_webui_lists_voices_and_models_and_sends_custom_keys(server, http):
    voices = http.get(f"{server.url}/v1/audio/voices").json()["voices"]
    assert {voice["id"]: voice["name"] for voice in voices} == {"Anna": "Anna", "Ben": "Ben"}
    assert [model["id"] for model in http.get(f"{server.url}/v1/audio/models").json()["models"]] == ["fox"]
    response = http.post(f"{server.url}/v1/audio/speech", json={"input": "Hi.", "voice": "Ben", "stream": True})
    assert response.headers["content-type"] == "audio/mpeg"
    assert soundfile.info(io.BytesIO(response.content)).duration > 0.1


def test_markdown_and_emoji_are_stripped_from_chat_text(server, client):
    reply = "**Sure** 😀 see [the map](https://example.org/map) 👍🏽\n\n```sh\nls -l\n```"
    assert_matches_synthesis(server, "sure see the map", request_samples(client, reply))
    for unspeakable_text in ("🎉", "---", "```\nx = 1\n```"):
        assert request_samples(client, unspeakable_text).tolist() == [0] * (RATE // 4)


@pytest.mark.parametrize(
    ("changes", "status", "message"),
    [
        ({"voice": "../wavs/clip0.wav"}, 400, "The voices are Anna, Ben"),
        ({"input": " "}, 400, "empty"),
        ({"input": "a 猫"}, 400, "cannot say, such as '猫'"),
        ({"input": "a" * 5000}, 400, "limit of 4096"),
        ({"input": "ab [pause 600] ab [pause 600] ab"}, 400, "limit of 900"),
        ({"input": "a" * 300_000}, 413, "over the limit"),
        ({"speed": 9}, 400, "speed"),
        ({"response_format": "midi"}, 400, "response_format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_get_an_error_message(client, changes, status, message):
    with pytest.raises(openai.APIStatusError) as caught:
        client.audio.speech.create(**{"model": "tts-1", "voice": "anna", "input": "ab", **changes})
    assert caught.value.status_code == status
    assert message in caught.value.body["message"]
    assert "--" not in caught.value.body["message"]


@pytest.mark.parametrize("name", ["flac", "mp3"])
def test_a_disconnect_cancels_the_job_and_blocks_no_other_client(server, client, name):
    with server.block_batch(batch=1):
        with server.send_raw_request(json.dumps({"input": LONG_TEXT, "response_format": name})):
            server.wait_until(lambda: len(server.batches) == 2)
            assert len(request_samples(client, "Word."))
        server.wait_until(lambda: server.get_active_request_count() == 0)
    initial_chunk_count = server.started_chunk_count
    request_samples(client, "Word.")
    assert server.started_chunk_count == initial_chunk_count + 1 < 8


def test_eight_concurrent_clients_share_batches_and_match_sequential_output(server, client):
    def request_speech(seed):
        return request_samples(client, SENTENCES[2], extra_body={"seed": seed})

    sequential = [request_speech(seed) for seed in range(8)]
    server.batches.clear()
    with ThreadPoolExecutor(8) as pool:
        concurrent = list(pool.map(request_speech, list(range(8)) * 2))
    assert len(server.batches) < server.started_chunk_count == 16
    for actual, expected in zip(concurrent, sequential * 2, strict=True):
        assert_waveforms_close(actual, expected)
    with pytest.raises(AssertionError):
        assert_waveforms_close(sequential[0], sequential[1])


def test_a_stalled_client_times_out_with_a_detectably_truncated_response(server, monkeypatch):
    monkeypatch.setattr("f5_lightning.serving.streaming.SEND_TIMEOUT_SECONDS", 0.5)
    with server.send_raw_request(LONG_PAUSE_BODY) as connection:
        received = connection.recv(100)
        server.wait_until(lambda: server.get_active_request_count() == 0)
        received += connection.makefile("rb").read()
    assert received.startswith(b"HTTP/1.1 200")
    assert not received.endswith(b"0\r\n\r\n")
    assert len(received) < 2_000_000


def test_a_full_server_rejects_requests_and_then_drops_stalled_clients(server, client, monkeypatch):
    monkeypatch.setattr("f5_lightning.serving.streaming.MAX_ACTIVE_STREAMS", 1)
    with ExitStack() as exit_stack:
        with server.block_batch(batch=0):
            exit_stack.enter_context(server.send_raw_request(LONG_PAUSE_BODY))
            server.wait_until(lambda: server.batches)
            with pytest.raises(openai.RateLimitError):
                request_samples(client, "Word.")
        monkeypatch.setattr("f5_lightning.serving.streaming.SEND_TIMEOUT_SECONDS", 1000)
        monkeypatch.setattr("f5_lightning.serving.streaming.OVERLOAD_TIMEOUT_SECONDS", 0.3)
        server.wait_until(lambda: server.get_active_request_count() == 0)
        assert len(request_samples(client, "Word."))


def test_paths_invalid_bodies_and_cross_site_requests_are_rejected(server, http):
    for key, status in [("reference", 410), ("checkpoint", 400)]:
        for path in (SPEECH_PATH, server.run / "checkpoints" / "last.ckpt"):
            payload = {"text": "hi", "transcript": "hi", key: str(path)}
            assert http.post(f"{server.url}/page/speech", json=payload).status_code == status
    assert http.get(f"{server.url}/static/%2e%2e/middleware.py").status_code == 404
    assert http.post(f"{server.url}/page/references", content=bytes(20_000_001)).status_code == 413
    assert http.post(f"{server.url}/v1/audio/speech", content=b"{not json").status_code == 400
    assert http.post(f"{server.url}/v1/audio/speech", content=b"[]").status_code == 400
    assert http.post(f"{server.url}/v1/audio/speech", content=iter([b"{}"])).status_code == 411
    assert http.get(server.url, headers={"host": "elsewhere.test"}).status_code == 403
    assert http.get(server.url, headers={"origin": "http://elsewhere.test"}).status_code == 403


def test_uploads_expire_and_their_total_is_limited(server, http, monkeypatch):
    def upload_reference():
        return http.post(f"{server.url}/page/references", content=SPEECH_PATH.read_bytes())

    monkeypatch.setattr("f5_lightning.serving.uploads.UPLOAD_TTL_SECONDS", 1)
    payload = {"text": "hi", "reference": upload_reference().json()["key"]}
    server.wait_until(lambda: http.post(f"{server.url}/page/speech", json=payload).status_code == 410)
    monkeypatch.setattr("f5_lightning.serving.uploads.MAX_STORED_BYTES", 1000)
    assert upload_reference().status_code == 429


def test_another_host_needs_a_token(capsys, monkeypatch):
    monkeypatch.delenv("F5_LIGHTNING_TOKEN", raising=False)
    assert main(["serve", "--host=0.0.0.0", "--checkpoint=none"]) == 2
    assert "F5_LIGHTNING_TOKEN" in capsys.readouterr().err


def read_peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status")
    return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1000 if status.exists() else 0


def test_the_command_requires_the_token_bounds_memory_and_deletes_uploads(server, http, tmp_path):
    log = tmp_path / "server.log"
    (tmp_path / "voices.tsv").write_text(f"Nova\t{SPEECH_PATH}#t=2.5,5.7\t{SENTENCES[1]}\n")
    command = [sys.executable, "-m", "f5_lightning", "serve", f"--checkpoint={server.run}", "--port=0", "--steps=1"]
    command += [f"--voices={tmp_path}/voices.tsv", f"--ref-audio={SPEECH_PATH}#t=0,2.5", f"--ref-text={SENTENCES[0]}"]
    env = {"TMPDIR": str(tmp_path), "F5_LIGHTNING_TOKEN": TOKEN}
    with (
        start_process(*command, "--vocoder=griffin-lim", log=log, env=env) as process,
        ExitStack() as stalled_connections,
    ):
        server.wait_until(lambda: "Serving on" in log.read_text() or process.poll() is not None)
        url, port = re.search(r"Serving on (http://127.0.0.1:(\d+))", log.read_text()).groups()
        for route in ("/", "/health", "/static/page.js", "/page/choices", "/v1/models"):
            passwords = [None, ("me", "no"), ("me", TOKEN)]
            assert [http.get(url + route, auth=auth).status_code for auth in passwords] == [401, 401, 200]
        key = {"authorization": f"Bearer {TOKEN}"}

        def request_speech(voice):
            payload = {"input": "one.", "voice": voice}
            return http.post(f"{url}/v1/audio/speech", json=payload, headers=key).raise_for_status().content

        assert request_speech("alloy") == request_speech("default") != request_speech("nova")
        initial_megabytes = read_peak_megabytes(process)
        connections = [
            stalled_connections.enter_context(server.send_raw_request(LONG_PAUSE_BODY, int(port), TOKEN))
            for _ in range(32)
        ]
        assert all(connection.recv(12) == b"HTTP/1.1 200" for connection in connections)
        assert request_speech("alloy")
        assert read_peak_megabytes(process) < initial_megabytes + 150  # unsplit pauses would take 1850 MB
        stalled_connections.close()

        assert http.post(f"{url}/page/references", content=SPEECH_PATH.read_bytes(), headers=key).status_code == 200
        (upload,) = tmp_path.glob("f5_lightning_*/*")
        assert upload.parent.stat().st_mode & 0o077 == 0
        process.terminate()
        process.wait(60)
    assert not upload.parent.exists()
    assert "Traceback" not in log.read_text()

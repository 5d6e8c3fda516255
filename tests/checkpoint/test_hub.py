"""Loading from the hub, with the real client and a mock server on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, write_upstream_model

from f5_lightning import InputError
from f5_lightning.checkpoint.load import open_checkpoint

V0_CONFIG = "model: {name: F5TTS_Small, arch: {}}"


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        directory = self.server.directory
        url_path = self.path.partition("?")[0]
        if url_path.endswith(self.server.failing_suffixes):
            self.close_connection = True
        elif url_path.startswith("/api/"):
            files = [path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()]
            entries = [{"type": "file", "path": file, "size": 1, "oid": "0"} for file in files]
            self.send_content(200, json.dumps(entries).encode())
        elif (path := directory / url_path.partition("/resolve/main/")[2]).is_file():
            self.send_content(200, path.read_bytes())
        else:
            self.send_content(404, b"", {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def send_content(self, status, content, headers=None):
        self.send_response(status)
        metadata = {"X-Repo-Commit": "0" * 40, "ETag": hashlib.sha1(content).hexdigest()}
        for name, value in (metadata | {"Content-Length": len(content)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `directory` as every repository, and drops the connection for URLs that end in `failing_suffixes`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.directory = tmp_path / "remote"
        server.directory.mkdir()
        server.failing_suffixes = ()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        api = huggingface_hub.HfApi(endpoint, token=False)
        monkeypatch.setattr("huggingface_hub.hf_hub_download", api.hf_hub_download)
        monkeypatch.setattr("huggingface_hub.list_repo_files", api.list_repo_files)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client's retry backoff
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def write_model(directory, weights_file, vocabulary_file="vocab.txt"):
    path = directory / weights_file
    source = write_upstream_model(path.parent, "tiny_v0")
    source.with_name("vocab.txt").rename(path.with_name(vocabulary_file))
    if path.suffix == ".pt":
        torch.save({"ema_model_state_dict": load_file(source)}, path)
        source.unlink()
    else:
        source.rename(path)


@pytest.mark.parametrize(
    ("repository", "weights_file", "vocabulary_file"),
    [
        ("AsmoKoskinen/F5-TTS_Finnish_Model", "model_common_voice_fi_vox_populi_fi_20241206.safetensors", "vocab.txt"),
        ("RASPIAUDIO/F5-French-MixedSpeakers-reduced", "model_last_reduced.pt", "vocab.txt"),
        ("hvoss-techfak/F5-TTS-German", "model_f5tts_german.pt", "vocab.txt"),
        ("SPRINGLab/F5-Hindi-24KHz", "model_2500000.safetensors", "vocab.txt"),
        ("alien79/F5-TTS-italian", "model_159600.safetensors", "vocab.txt"),
        ("Jmica/F5TTS", "JA_21999120/model_21999120.pt", "vocab_japanese.txt"),
        ("RaivisDejus/F5-TTS-Latvian", "model.safetensors", "vocab.txt"),
        ("hotstone228/F5-TTS-Russian", "model_last.safetensors", "vocab.txt"),
    ],
)
def test_community_model_loads_by_repository_name(server, repository, weights_file, vocabulary_file):
    write_model(server.directory, weights_file, vocabulary_file)
    (server.directory / "model_1000.pt").write_text("an earlier checkpoint")
    checkpoint = open_checkpoint(f"hf://{repository}")
    assert checkpoint.location.name == f"hf://{repository}/{weights_file}"
    assert checkpoint.spec.architecture.rotary_attention_heads == 1


@pytest.mark.parametrize("weights_file", ["model_1200000.safetensors", "model.pt", "ja/model_5.pt"])
def test_only_weights_file_loads_and_is_then_read_from_the_cache(server, monkeypatch, weights_file):
    write_model(server.directory, weights_file)
    (server.directory / weights_file).with_name("training.yaml").write_text(V0_CONFIG)
    (server.directory / "README.md").write_text("---\nlicense: cc0-1.0\n---\n")
    online = open_checkpoint("hf://owner/voice")
    assert online.location.name == f"hf://owner/voice/{weights_file}"
    assert online.spec.lineage.licence == "cc0-1.0"
    server.failing_suffixes = ("",)
    assert open_checkpoint("hf://owner/voice").spec == online.spec
    # `hf download` does not record which files are missing.
    shutil.rmtree(Path(huggingface_hub.constants.HF_HUB_CACHE, "models--owner--voice/.no_exist"), ignore_errors=True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert open_checkpoint("hf://owner/voice").spec == online.spec


def test_repository_with_no_or_several_checkpoints_is_rejected(server):
    with pytest.raises(InputError, match=r"hf://owner/voice has no file that ends in \.safetensors"):
        open_checkpoint("hf://owner/voice")
    write_model(server.directory, "model_1.pt")
    write_model(server.directory, "model_1.safetensors")
    with pytest.raises(InputError, match=r"model_1\.safetensors: cannot infer which variant"):
        open_checkpoint("hf://owner/voice")
    write_model(server.directory, "model_2.pt")
    with pytest.raises(InputError, match=r"several checkpoints(?s:.*)model_1\.pt(?s:.*)model_2\.pt"):
        open_checkpoint("hf://owner/voice")


@pytest.mark.parametrize("failing_file", ["config.json", "tokens.txt"])
def test_connection_error_is_reported_for_an_export(server, failing_file):
    shutil.copytree(ROOT / "tests/data/released/export", server.directory, dirs_exist_ok=True)
    server.failing_suffixes = (failing_file,)
    with pytest.raises(InputError, match=f"Cannot fetch {failing_file} from owner/voice .*Check the connection"):
        open_checkpoint("hf://owner/voice")


@pytest.mark.parametrize("failing_suffix", ["README.md", "vocab.txt", "config.yaml", "/tree/main"])
def test_connection_error_is_reported_for_upstream_weights(server, failing_suffix):
    write_model(server.directory, "model.pt")
    (server.directory / "config.yaml").write_text(V0_CONFIG)
    (server.directory / "README.md").write_text("---\nlicense: cc0-1.0\n---\n")
    server.failing_suffixes = (failing_suffix,)
    action = "list the files of" if failing_suffix == "/tree/main" else f"fetch {failing_suffix} from"
    with pytest.raises(InputError, match=f"Cannot {action} owner/voice .*disconnected.*Check the connection"):
        open_checkpoint("hf://owner/voice")

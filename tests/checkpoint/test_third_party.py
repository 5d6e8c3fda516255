"""Loading upstream and ESPnet3 checkpoints, whose variant is detected from sibling files."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import soundfile
import torch
import yaml
from goldens import GOLDENS, check_velocities, load_model_arguments
from safetensors.torch import load_file, save_file
from support import ROOT, read_first_clip, write_upstream_model

from f5_lightning import InputError, load_model
from f5_lightning.checkpoint.load import open_checkpoint
from f5_lightning.cli.main import main


def check_checkpoint_velocities(path, name, **options):
    check_velocities(load_model(path, **options), load_file(GOLDENS / f"{name}.io.safetensors"), 2e-5)


def build_training_checkpoint(path, live_prefix, live_key):
    """Use the golden weights as the EMA, and the same weights multiplied by 2 as the live weights."""
    ema = {name.replace("ema_model.", f"ema_model.{live_prefix}"): tensor for name, tensor in load_file(path).items()}
    live = {name.removeprefix("ema_model."): 2 * tensor for name, tensor in ema.items() if "." in name}
    ema[f"ema_model.{live_prefix}mel_spec.mel_stft.spectrogram.window"] = torch.ones(1024)
    path.unlink()
    return {"ema_model_state_dict": ema, live_key: live, "optimizer_state_dict": {"state": {}}, "update": 7}


@pytest.mark.parametrize("name", ["tiny_v1", "tiny_v0", "tiny_options"])
def test_upstreams_training_file_with_its_yaml(tmp_path, name):
    torch.save(
        build_training_checkpoint(write_upstream_model(tmp_path, name), "", "model_state_dict"),
        tmp_path / "model_last.pt",
    )
    arch = json.loads((GOLDENS / f"{name}.json").read_text())["arch"] | {"attn_backend": "torch"}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"model": {"name": "mine", "backbone": "DiT", "arch": arch}}))
    check_checkpoint_velocities(tmp_path, name)
    ema, live = (load_model(tmp_path, weights=weights_kind).flow.dit.output.weight for weights_kind in ("ema", "live"))
    assert torch.equal(2 * ema, live)


@pytest.mark.parametrize(
    ("directory", "name", "options"),
    [
        ("F5TTS_v1_Base", "tiny_v1", {}),
        ("F5TTS_Base", "tiny_v0", {}),
        ("F5TTS_Small_vocos_pinyin_Emilia", "tiny_v0", {}),
        ("mine", "tiny_v0", {"variant": "v0"}),
    ],
)
def test_sizes_are_inferred_from_shapes_and_variant_from_directory_name(tmp_path, directory, name, options):
    check_checkpoint_velocities(write_upstream_model(tmp_path / directory, name), name, **options)


def test_unknown_variant_wrong_vocabulary_and_unsupported_config_are_rejected(tmp_path):
    path = write_upstream_model(tmp_path / "mine")
    with pytest.raises(InputError, match="which variant"):
        load_model(path, token_list=str(path.with_name("vocab.txt")))
    path.with_name("vocab.txt").write_text("\n".join(map(str, range(37))))
    with pytest.raises(InputError, match=r"model_1250000.safetensors: .* 40 tokens, but .*vocab.txt has 37"):
        load_model(path, variant="v1")
    path.with_name("a.yaml").write_text("model: {backbone: UNetT, arch: {text_embedding_average_upsampling: true}}")
    with pytest.raises(InputError, match="text_embedding_average_upsampling, UNetT, which is not supported"):
        load_model(path)


def write_espnet_experiment(tmp_path):
    content = build_training_checkpoint(write_upstream_model(tmp_path / "exp/f5", "tiny_v0"), "cfm.", "state_dict")
    torch.save(content, tmp_path / "exp/f5/step7.ckpt")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/tokens.txt").write_text("\n".join(["<blank>", "<unk>", "<space>", *map(chr, range(65, 102))]))
    model = load_model_arguments("tiny_v0") | {"_target_": "os.system", "token_list": "${token_list}"}
    processor = {"token_type": "char", "text_cleaner": "tacotron", "token_list": "${token_list}"}
    config = {"data_dir": "/gone/data", "token_list": "${data_dir}/tokens.txt", "model": model}
    (tmp_path / "exp/f5/config.yaml").write_text(yaml.safe_dump(config | {"dataset": {"preprocessor": processor}}))
    return content


def test_an_espnet_checkpoint_with_its_recipes_config(tmp_path, capsys):
    content = write_espnet_experiment(tmp_path)
    check_checkpoint_velocities(tmp_path / "exp/f5", "tiny_v0")
    assert main(["text", "--checkpoint", str(tmp_path / "exp/f5"), "a b"]) == 0
    assert "[3, 2, 4]" in capsys.readouterr().out
    torch.save({"state_dict": content["state_dict"]}, tmp_path / "exp/f5/best.ckpt")
    assert open_checkpoint(tmp_path / "exp/f5/best.ckpt").weights_kind == "live"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A directory that mocks every hub repository. Only requested files are copied to the cache."""
    remote = tmp_path / "remote"

    def download_file(name, file, revision):
        (tmp_path / "cache" / file).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(remote / file, tmp_path / "cache" / file)

    def list_files(name, revision):
        return [str(path.relative_to(remote)) for path in remote.rglob("*") if path.is_file()]

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    monkeypatch.setattr("huggingface_hub.list_repo_files", list_files)
    return remote


@pytest.mark.parametrize("config", ["exp/f5/config.yaml", "conf/training.yaml"])
def test_an_espnet_bundle_opens_at_its_root(repository, config):
    write_espnet_experiment(repository)
    (repository / "exp/f5/last.ckpt").symlink_to("step7.ckpt")
    (repository / "meta.yaml").write_text("schema_version: 1\n")
    (repository / "conf").mkdir()
    (repository / "exp/f5/config.yaml").rename(repository / config)
    check_checkpoint_velocities(repository, "tiny_v0")
    check_checkpoint_velocities("hf://espnet/packed", "tiny_v0")
    shutil.copytree(repository / "exp/f5", repository / "exp/other")
    with pytest.raises(InputError, match="holds several checkpoints"):
        load_model(repository)


def test_a_token_list_on_the_hub(repository, tmp_path, capsys):
    weights = write_upstream_model(tmp_path / "mine")
    (repository / "pl").mkdir(parents=True)
    weights.with_name("vocab.txt").rename(repository / "pl/vocab.txt")
    command = ["info", str(weights), "--variant=v1"]
    assert main([*command, "--token-list=hf://owner/voices/pl/vocab.txt"]) == 0
    assert "' ' 'a' 'b'" in capsys.readouterr().out
    assert main([*command, "--token-list=hf://owner/voices/gone.txt"]) == 2
    assert "Cannot fetch gone.txt from owner/voices" in capsys.readouterr().err


def test_published_model_without_zero_init_uses_v1_vocabulary(repository):
    write_upstream_model(repository / "F5TTS_v1_Base").unlink()
    write_upstream_model(repository / "F5TTS_v1_Base_no_zero_init").with_name("vocab.txt").unlink()
    check_checkpoint_velocities("F5TTS_v1_Base_no_zero_init", "tiny_v1")
    assert open_checkpoint(repository / "F5TTS_v1_Base_no_zero_init").spec.lineage.licence == "cc-by-nc-4.0"


@pytest.mark.parametrize(
    "prefix",
    [
        "_orig_mod.transformer.",
        "module.transformer.",
        "ema_model.module._orig_mod.transformer.",
        "transformer._orig_mod.",
    ],
)
def test_weights_saved_from_a_compiled_or_distributed_model(tmp_path, prefix):
    path = write_upstream_model(tmp_path / "F5TTS_v1_Base")
    save_file(
        {name.replace("ema_model.transformer.", prefix): tensor.clone() for name, tensor in load_file(path).items()},
        path,
    )
    check_checkpoint_velocities(path, "tiny_v1")


@pytest.fixture
def hub(tmp_path):
    """Serves the directory `hub/<owner>/<repository>` as a mock hub, and yields the environment variables for it."""

    class HubFileHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = tmp_path / "hub" / self.path.replace("/resolve/main", "").lstrip("/")
            content = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if content else 404)
            headers = {"X-Repo-Commit": "0" * 40, "ETag": hashlib.sha1(content).hexdigest()}
            headers |= {"Content-Length": len(content)} | ({} if content else {"X-Error-Code": "EntryNotFound"})
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_GET = do_HEAD

    with ThreadingHTTPServer(("127.0.0.1", 0), HubFileHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        yield os.environ | {"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": str(tmp_path / "cache")}
        server.shutdown()


@pytest.mark.slow
def test_synth_fetches_the_published_model_by_default_and_then_works_offline(hub, manifest, tmp_path):
    write_upstream_model(tmp_path / "hub/SWivid/F5-TTS/F5TTS_v1_Base")
    audio, text = read_first_clip(manifest)
    command = [sys.executable, ROOT / "synth.py", "--ref-audio", audio, "--ref-text", text, "--text", "Hello!"]
    command += ["--vocoder", "griffin-lim", "--steps", "2"]
    for env in (hub, hub | {"HF_HUB_OFFLINE": "1"}):
        subprocess.run(command, check=True, env=env, cwd=tmp_path)
        assert soundfile.info(tmp_path / "speech.wav").duration > 0.3
        (tmp_path / "speech.wav").unlink()


def test_offline_the_error_states_what_to_download_and_where_to_put_it(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    expected = r"1250000.safetensors .*vocab.txt.*huggingface.co/SWivid/F5-TTS into a directory named F5TTS_v1_Base"
    with pytest.raises(InputError, match=expected):
        load_model("hf://SWivid/F5-TTS/F5TTS_v1_Base/model_1250000.safetensors")


def test_yaml_keys_that_change_no_weight_are_ignored(tmp_path, caplog):
    path = write_upstream_model(tmp_path)
    path.with_name("config.yaml").write_text("model: {arch: {torch_compile: True, attn_backend: flash_attn}}")
    check_checkpoint_velocities(path, "tiny_v1")
    assert "ignoring" not in caplog.text
    path.with_name("config.yaml").write_text("model: {arch: {fused_kernels: True}}")
    check_checkpoint_velocities(path, "tiny_v1")
    assert "ignoring the unknown model.arch keys fused_kernels" in caplog.text


@pytest.mark.parametrize(
    ("last_lines", "expected_ids"),
    [
        (["x", "y", "z", ""], {"x": 36, "z": 38}),
        (["x", "y", "z", "", "", ""], {"x": 36, "z": 38}),
        (["w", "x", "y", "z", "", ""], {"x": 37, "z": 39}),
        (["x", "", "y", "z"], {"x": 36, "y": 38, "z": 39}),
        (["x", "y", "x", "z", "w"], {"x": 38, "y": 37, "z": 39}),
        (["x", "x ", "y", "z"], {"x": 36, "z": 39}),
    ],
)
def test_blank_and_duplicate_vocabulary_lines_keep_upstream_ids(tmp_path, last_lines, expected_ids):
    path = write_upstream_model(tmp_path / "F5TTS_v1_Base")
    lines = [" ", *(f"t{index}" for index in range(35)), *last_lines]
    path.with_name("vocab.txt").write_text("".join(f"{line}\n" for line in lines))
    tokens = load_model(path).tokens
    assert len(tokens) == 40
    assert {token: tokens.index(token) for token in expected_ids} == expected_ids
    assert main(["export", str(path), "--output", str(tmp_path / "export"), "--format", "upstream"]) == 0
    assert load_model(tmp_path / "export").tokens == tokens

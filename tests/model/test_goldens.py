"""Golden outputs from upstream on random weights, which verify that published weights produce the same results."""

import json
import re
import zlib

import numpy as np
import pytest
import torch
from goldens import GOLDENS, check_velocities, compute_relative_error, load_model_arguments
from safetensors.torch import load_file, save_file

from f5_lightning import F5TTS, InputError, load_model
from f5_lightning.model.architecture import ModelConfig


def check_samples(path, arguments, io):
    cases = [match for key in io if (match := re.fullmatch(r"sample\.(\w+)\.steps(\d+)\.guidance(\d)\.sway(.+)", key))]
    assert cases
    for case in cases:
        generated = load_model(path, **arguments, ode_solver_method=case[1]).inference(
            io["text_ids"],
            io["reference_mel"],
            duration=len(io["noise"]),
            steps=int(case[2]),
            guidance_strength=float(case[3]),
            sway_sampling_coefficient=float(case[4]),
            noise=io["noise"],
        )["feat_gen"]
        assert compute_relative_error(generated, io[case[0]][len(io["reference_mel"]) :]) < 1e-3, case[0]


@pytest.mark.parametrize("name", ["tiny_v1", "tiny_v0", "tiny_options"])
def test_tiny_models_match_upstream(name):
    path = GOLDENS / f"{name}.safetensors"
    io = load_file(GOLDENS / f"{name}.io.safetensors")
    check_velocities(load_model(path, **load_model_arguments(name)), io, 2e-5)
    check_samples(path, load_model_arguments(name), io)


def generate_seeded_weight(name, shape):
    values = np.random.Generator(np.random.PCG64(zlib.crc32(name.encode()))).random(shape, dtype=np.float32) * 2 - 1
    small = len(shape) == 1 or "grn" in name or name.endswith("text_embed.text_embed.weight")
    values *= 0.5 if small else 2 / np.sqrt(np.prod(shape[1:]))
    return torch.from_numpy(values + 1 if len(shape) == 1 and name.endswith("norm.weight") else values)


@pytest.mark.slow
def test_the_published_v1_base_is_detected_from_its_path_in_the_hub_repository(tmp_path):
    shapes = json.loads((GOLDENS / "v1_base.json").read_text())["shapes"]
    path = tmp_path / "F5TTS_v1_Base/model_1250000.safetensors"
    io = load_file(GOLDENS / "v1_base.io.safetensors")
    path.parent.mkdir()
    save_file({f"ema_model.{name}": generate_seeded_weight(name, shape) for name, shape in shapes.items()}, path)
    path.with_name("vocab.txt").write_text("\n".join(load_model_arguments("v1_base")["token_list"]))
    model = load_model(tmp_path)
    assert model.architecture == ModelConfig()
    check_velocities(model, io, 1e-3)
    check_samples(path, {}, io)
    path.unlink()  # 1.3 GB


@pytest.mark.parametrize(("kind", "frames"), [("vocos", 47), ("bigvgan", 46)])
def test_mel_matches_upstream(kind, frames):
    golden = load_file(GOLDENS / "mel.safetensors")
    model = F5TTS(**load_model_arguments("tiny_v1"), feats_extract_config={"kind": kind})
    features = model.collect_feats(None, None, golden["waveform"][None], torch.tensor([12_000]))
    assert features["feats_lengths"].tolist() == [frames]
    assert compute_relative_error(features["feats"][0], golden[kind]) < 1e-5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"token_list": list("abc")}, "for 40 tokens, but the token list has 3"),
        ({"depth": 3}, "blocks.2.modulation.weight is not in the file"),
        ({"depth": 1}, "has no place in the model"),
        ({"hidden_size": 48}, r"is \[32, 256\] in the file, but \[48, 256\]"),
    ],
)
def test_loading_is_strict(change, message):
    with pytest.raises(InputError, match=message):
        load_model(GOLDENS / "tiny_v1.safetensors", **load_model_arguments("tiny_v1") | change)


def test_weights_without_a_config_require_a_variant():
    with pytest.raises(InputError, match="which variant"):
        load_model(GOLDENS / "tiny_v0.safetensors")

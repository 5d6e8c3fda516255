"""Upstream's outputs on random weights."""

import json
from pathlib import Path

import torch

from f5_lightning.model.batch import SpeechBatch

GOLDENS = Path(__file__).parent / "data" / "model"
ARGUMENT_NAMES = {
    "dim": "hidden_size",
    "heads": "attention_heads",
    "dim_head": "attention_head_size",
    "ff_mult": "feed_forward_multiplier",
    "text_dim": "text_embedding_size",
    "conv_layers": "convolution_layers",
    "qk_norm": "query_key_normalization",
    "pe_attn_head": "rotary_attention_heads",
}


def load_model_arguments(name):
    golden = json.loads((GOLDENS / f"{name}.json").read_text())
    arguments = {ARGUMENT_NAMES.get(key, key): value for key, value in golden["arch"].items()}
    return {"token_list": [f"t{index}" for index in range(golden["vocabulary_size"])], **arguments}


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def check_velocities(model, io, tolerance):
    frames = len(io["noise"])
    prompt_frames = len(io["reference_mel"])
    mel = torch.cat([io["reference_mel"], torch.zeros(frames - prompt_frames, 100)])
    batch = SpeechBatch(mel[None], torch.tensor([frames]), io["text_ids"][None], torch.tensor([len(io["text_ids"])]))
    for case, has_audio, has_text in [("full", True, True), ("no_audio", False, True), ("unconditional", False, False)]:
        prompt_mask = (torch.arange(frames)[None] < prompt_frames) & has_audio
        with torch.no_grad():
            conditioning = model.flow.build_conditioning(batch, prompt_mask, torch.tensor([not has_text]))
            velocity = model.flow.compute_velocity(io["noise"][None], io["time"], conditioning)[0]
        assert compute_relative_error(velocity, io[f"velocity.{case}"]) < tolerance, case

"""The CPU cost of selecting a safe precision, and the error that it avoids. Base size, with random weights.

python benchmarks/precision_cost.py

It takes the CPU time of one pass in float32, in bfloat16 with no check, and as `--quality balanced` chooses. Sharp
blocks have their queries and keys scaled until attention scores reach the thousands.
"""

import copy
import logging
import math
import time
from unittest import mock

import torch

from f5_lightning import F5TTS
from f5_lightning.acceleration.precision import TOLERANCES
from f5_lightning.acceleration.verification import compute_relative_error
from f5_lightning.model.calibration import run_calibration_batch
from f5_lightning.synthesis import quality

FRAME_COUNT = 256
BLOCKS_TO_SCALE = {"no sharp block": slice(0), "the last block sharp": slice(21, 22), "all 22 sharp": slice(21)}
QUERY_KEY_SCALE = 35


def create_base_model() -> F5TTS:
    torch.manual_seed(0)
    model = F5TTS(list("abcdefghijklmnopqrstuvwxyz ")).eval()
    for weight in model.flow.dit.parameters():
        if not weight.any():  # new blocks are the identity
            weight.normal_(std=0.03)
    return model


def copy_with_shared_weights(model: F5TTS) -> F5TTS:
    """A copy whose layers can be replaced."""
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})


def scale_attention_logits(block: torch.nn.Module) -> None:
    queries, keys, _ = block.attention.query_key_value.weight.chunk(3)
    queries *= QUERY_KEY_SCALE
    keys *= QUERY_KEY_SCALE


def time_forward_pass(model: F5TTS) -> tuple[torch.Tensor, float]:
    """A batch of two, as in a guided step."""
    start = time.process_time()
    velocity = run_calibration_batch(model.flow, FRAME_COUNT)
    return velocity, time.process_time() - start


def compare_precisions(name: str, model: F5TTS) -> None:
    expected, plain_seconds = time_forward_pass(model)
    print(f"{name}: float32 takes {plain_seconds:.2f} s", flush=True)

    def report_precision(label: str, lowered: F5TTS) -> None:
        actual, seconds = time_forward_pass(lowered)
        print(
            f"  {label}: {plain_seconds / seconds:.2f}x, error {compute_relative_error(actual, expected):.1%}",
            flush=True,
        )

    unchecked = copy_with_shared_weights(model)
    with mock.patch.dict(TOLERANCES, bfloat16=math.inf):
        precision = quality.reduce_precision(unchecked, "balanced")
    report_precision(f"{precision} with no check", unchecked)
    checked = copy_with_shared_weights(model)
    start = time.process_time()
    precision = quality.reduce_precision(checked, "balanced")
    report_precision(f"{precision}, chosen in {time.process_time() - start:.1f} s", checked)


@torch.no_grad()
def main() -> None:
    logging.basicConfig(level=logging.INFO, format="  %(message)s")
    model = create_base_model()
    for name, blocks in BLOCKS_TO_SCALE.items():
        for block in model.flow.dit.blocks[blocks]:
            scale_attention_logits(block)
        compare_precisions(name, model)


if __name__ == "__main__":
    main()

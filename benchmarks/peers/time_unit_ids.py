"""Time the `DiscreteSSLTokenizer` of the module that is named. Prints the seconds and a checksum of the ids."""

import hashlib
import json
import sys
import timeit
from importlib import import_module

import torch

CLUSTER_COUNT = 1000
LAYERS = [1, 3, 7, 12, 18, 23]
CLIP_COUNT = 64
FRAME_COUNT = 1500


def generate_repeated_units() -> torch.Tensor:
    """Each frame repeats the one before it half of the time."""
    torch.manual_seed(0)
    distinct = torch.randint(CLUSTER_COUNT, (CLIP_COUNT, 2 * FRAME_COUNT, len(LAYERS)))
    changes = torch.randint(2, (CLIP_COUNT, FRAME_COUNT, len(LAYERS)))
    return distinct.gather(1, changes.cumsum(dim=1))


def main() -> None:
    tokenizer_class = import_module(sys.argv[1]).DiscreteSSLTokenizer
    units = generate_repeated_units()
    columns = len(LAYERS)

    def encode_units() -> torch.Tensor:
        return tokenizer_class([CLUSTER_COUNT] * columns).encode(units, LAYERS, [True] * columns, [None] * columns)

    seconds = min(timeit.repeat(encode_units, number=1, repeat=9))
    checksum = hashlib.sha1(str(encode_units().tolist()).encode()).hexdigest()
    print(json.dumps({"seconds": seconds, "checksum": checksum}))


if __name__ == "__main__":
    main()

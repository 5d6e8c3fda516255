import json
from itertools import groupby

import pytest
import sentencepiece
import torch
from support import ROOT

from f5_lightning import DiscreteSSLTokenizer, InputError

GOLDENS = ROOT / "tests/data/text"
CASES = json.loads((GOLDENS / "units.json").read_text())["cases"]


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_results_match_speechbrain_and_inputs_it_mishandles_are_rejected(case):
    tokenizer = DiscreteSSLTokenizer(case.get("num_clusters", [1000]))
    units = torch.tensor(case["input"])
    if case["op"] == "textify":
        assert tokenizer.textify(units) == case["expected"]
        return
    models = [name and sentencepiece.SentencePieceProcessor(model_file=str(GOLDENS / name)) for name in case["bpe"]]
    if "quirk" in case or "error" in case:
        with pytest.raises(AssertionError if "error" in case else InputError):
            tokenizer.encode(units, case["layers"], case["deduplicate"], models)
    else:
        ids = tokenizer.encode(units, case["layers"], case["deduplicate"], models)
        assert ids.dtype == torch.int64
        assert ids.tolist() == case["expected"]


def test_deduplication_is_groupby():
    units = torch.randint(3, (9, 40, 2), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    ids = DiscreteSSLTokenizer([1000, 1000]).encode(units, [7, 2], [True, True], [None, None])
    for column, offset in enumerate([7001, 2001]):
        for actual, row in zip(ids[..., column].tolist(), units[..., column].tolist(), strict=True):
            expected = [unit + offset for unit, _ in groupby(row)]
            assert actual == expected + [0] * (len(actual) - len(expected))

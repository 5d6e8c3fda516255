"""Custom losses and blocks: the examples of docs/extending.md, and the contracts that the page states."""

import shlex
import sys

import pytest
import soundfile
import torch
from support import (
    ROOT,
    TURBO,
    assert_same_weights,
    create_random_model,
    read_checkpoint,
    read_first_clip,
    read_metrics,
    run_train,
)
from test_docs import extract_code_blocks
from torch import nn

from f5_lightning import F5LightningModule, InputError, load_model
from f5_lightning.cli.main import main
from f5_lightning.data.dataset import Batch
from f5_lightning.model.attention import Attention, compute_attention
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.block_operations import EagerOperations
from f5_lightning.training.auxiliary_losses import StepOutput
from f5_lightning.training.optimizer import group_hidden_matrices

pytestmark = pytest.mark.slow
EXAMPLES = extract_code_blocks(ROOT / "docs/extending.md")
COMMANDS = [shlex.split(line) for kind, code in EXAMPLES if kind == "sh" for line in code.splitlines()]
LOSS_KEYS, BLOCK_KEYS = (
    [word for word in command if word.startswith(("model=", "+"))] for command in COMMANDS if "train.py" in command
)


class GainLoss(nn.Module):
    def __init__(self, criterion):
        super().__init__()
        self.criterion = criterion
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, output):
        return self.criterion(self.gain * output.predicted_mel, output.target_mel)


class AttentionOnlyBlock(nn.Module):
    def __init__(self, architecture):
        super().__init__()
        self.modulation = nn.Linear(architecture.hidden_size, 1)
        self.mixer = Attention(architecture)

    def forward(self, hidden, modulation, mask, attention_mask, rotary_embedding):
        return hidden + modulation * self.mixer(hidden, attention_mask, rotary_embedding)


@pytest.fixture(autouse=True)
def plugin_module(tmp_path, monkeypatch):
    (tmp_path / "my_plugins.py").write_text("\n".join(code for kind, code in EXAMPLES if kind == "python"))
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_plugins", None)


def train_and_resume(manifest, directory, *overrides):
    """Return a run's directory, after checking that a resume from its first step is bit-exact."""
    overrides = [*overrides, "trainer.max_steps=3", "checkpoint.every_steps=1", "trainer.log_every_n_steps=1"]
    assert run_train(manifest, directory / "full", *overrides) == 0
    resume = ["train", f"--config-path={directory}/full", f"run_dir={directory}/resumed"]
    assert main([*resume, f"ckpt_path={directory}/full/checkpoints/step_0000001.ckpt"]) == 0
    assert_same_weights(read_checkpoint(directory / "full"), read_checkpoint(directory / "resumed"))
    del sys.modules["my_plugins"]
    return directory / "full"


def run_synth(source, manifest, output, *flags):
    audio, text = read_first_clip(manifest)
    flags = [f"--ref-audio={audio}", f"--ref-text={text}", "--text=abc", "--vocoder=griffin-lim", "--steps=2", *flags]
    return main(["synth", f"--checkpoint={source}", f"--output={output}", *flags])


def test_the_manuals_loss_trains_resumes_and_synthesizes(manifest, tmp_path):
    trainable = "+recipe.losses.gain={_target_:test_extending.GainLoss,criterion:{_target_:torch.nn.L1Loss}}"
    run_dir = train_and_resume(manifest, tmp_path, *LOSS_KEYS, trainable)
    row = read_metrics(run_dir)[0]
    terms = [float(row[f"train/{name}_loss"]) for name in ("delta", "gain", "flow", "duration", "pitch")]
    assert terms[0] > 0
    assert float(row["train/loss"]) == pytest.approx(sum(terms), rel=1e-5)
    assert read_checkpoint(run_dir)["state_dict"]["aids.gain.gain"] != 1

    assert run_synth(run_dir, manifest, tmp_path / "loss.wav") == 0
    assert soundfile.read(tmp_path / "loss.wav")[0].any()
    with pytest.raises(InputError, match=r"loss my_plugins\.DeltaLoss.*allow_plugins"):
        F5LightningModule.load_from_checkpoint(run_dir / "checkpoints/last.ckpt")
    assert "my_plugins" not in sys.modules


def test_the_manuals_block_trains_resumes_and_synthesizes_only_with_the_opt_in(manifest, tmp_path, capsys):
    run_dir = train_and_resume(manifest, tmp_path, *BLOCK_KEYS, "recipe=fast")
    path = run_dir / "checkpoints/last.ckpt"
    assert main(["info", str(run_dir)]) == 0
    assert "my_plugins.ScaledBlock" in capsys.readouterr().out
    assert main(["export", str(run_dir), f"--output={tmp_path}/shared"]) == 0
    assert '"Hello." --allow-plugins' in (tmp_path / "shared/README.md").read_text()
    assert main(["export", str(run_dir), f"--output={tmp_path}/upstream", "--format=upstream"]) == 2
    assert "model.block" in capsys.readouterr().err
    assert run_synth(tmp_path / "shared", manifest, tmp_path / "block.wav") == 2
    assert "--allow-plugins" in capsys.readouterr().err
    finetune = ["model=inherited", f"init_from={run_dir}", "trainer.max_steps=1"]
    assert run_train(manifest, tmp_path / "finetuned", *finetune) == 2
    assert "+model.block._target_=my_plugins.ScaledBlock" in capsys.readouterr().err
    for load in (lambda: load_model(path, dropout=0.0), lambda: F5LightningModule.load_from_checkpoint(path)):
        with pytest.raises(InputError, match="allow_plugins"):
            load()
    assert "my_plugins" not in sys.modules

    assert run_synth(tmp_path / "shared", manifest, tmp_path / "block.wav", "--allow-plugins") == 0
    assert soundfile.read(tmp_path / "block.wav")[0].any()
    scale = load_model(tmp_path / "shared", allow_plugins=True).flow.dit.blocks[0].scale
    assert scale.equal(read_checkpoint(run_dir)["ema_state_dict"]["flow.dit.blocks.0.scale"])
    assert 0 < (scale - 0.5).abs().max() < 0.1
    assert F5LightningModule.load_from_checkpoint(path, allow_plugins=True).ema.flow.dit.blocks[0].scale.equal(scale)
    assert run_train(manifest, tmp_path / "finetuned", *finetune, *BLOCK_KEYS[1:]) == 0


def test_a_block_of_another_class_takes_the_accelerated_paths():
    model = create_random_model(block={"_target_": "test_extending.AttentionOnlyBlock"})
    calls = []
    operations = EagerOperations()
    model.flow.dit.set_attention_kernel(lambda *arguments: calls.append(1) or compute_attention(*arguments))
    model.flow.dit.set_operations(operations)
    assert model.inference(torch.tensor([0, 1]), torch.randn(9, 100), steps=3)["feat_gen"].isfinite().all()
    assert len(calls) == 3 * model.architecture.depth
    assert model.flow.dit.blocks[1].mixer.operations is operations
    assert model.flow.list_compilable_blocks()[-1] is model.flow.dit.blocks[-1]
    assert not group_hidden_matrices(model.flow.dit)


@pytest.mark.parametrize("options", [{"sigma": 0.2}, TURBO], ids=["velocity", "mel"])
def test_the_predicted_mel_of_an_exact_network_is_the_target(options, monkeypatch):
    flow = create_random_model(**options).flow
    if flow.needs_mel_statistics:
        flow.mel_mean.fill_(-2)
        flow.mel_deviation.fill_(3)
    speech_batch = SpeechBatch(
        torch.randn(2, 300, 100), torch.tensor([300, 200]), torch.ones(2, 4).long(), torch.tensor([4, 3])
    )
    flow_sample = flow.sample_inputs(speech_batch, in_windows=True)
    flow_sample.time[0] = 0.99  # above the limit that MIN_NOISE_LEVEL sets
    mel = flow_sample.split_frames(flow.normalize_mel(speech_batch.mel))
    exact = mel - 0.8 * flow_sample.noise if "sigma" in options else mel
    monkeypatch.setattr(flow.dit, "forward", lambda *_: exact)
    batch = Batch._make([None] * len(Batch._fields))._replace(utterances=speech_batch)
    output = StepOutput(flow, batch, flow_sample, flow.predict_velocity(speech_batch, flow_sample), [])
    torch.testing.assert_close(output.predicted_mel, output.target_mel, atol=1e-4, rtol=0)
    assert output.frame_mask.sum() == 500


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+recipe.losses.x.weight=1", "recipe.losses.x._target_: Field required"),
        ("+recipe.losses.flow._target_=my_plugins.DeltaLoss", "'flow' is a built-in loss term"),
        ("+recipe.losses.x._target_=my_plugins.Missing", "cannot import the loss my_plugins.Missing"),
        ("+recipe.losses.x={_target_:my_plugins.DeltaLoss,log:1}", "unexpected keyword argument 'log'"),
        ("+recipe.losses.x._target_=torch.nn.Identity", "must return a scalar tensor"),
        ("+model.block._target_=ScaledBlock", "must have the form module.Class"),
        ("+model.block._target_=torch.nn.Identity", "must be an nn.Module with a `modulation`"),
    ],
)
def test_an_invalid_plugin_gets_one_error(manifest, tmp_path, capsys, override, message):
    assert run_train(manifest, tmp_path / "run", "model=f5_tiny", "trainer.max_steps=1", override) == 2
    assert message in capsys.readouterr().err

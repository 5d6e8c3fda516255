import os
import subprocess
import sys
import zipfile

import pytest
import soundfile
import torch
from support import RATE, ROOT, build_train_arguments, read_first_clip, run_train

from f5_lightning import F5TTS
from f5_lightning.cli.compose import ConfigSource, compose_config
from f5_lightning.cli.config_directory import CONFIG_DIR
from f5_lightning.cli.main import main
from f5_lightning.training.config import TrainConfig

pytestmark = pytest.mark.slow


def build_config(*overrides, **options):
    return TrainConfig.from_dict(compose_config(overrides, **options), "the configuration")


@pytest.mark.parametrize(
    "path", sorted(CONFIG_DIR.glob("*/*.yaml")), ids=lambda path: f"{path.parent.name}={path.stem}"
)
def test_every_config_composes(path):
    config = build_config(
        f"{path.parent.name}={path.stem}", *["init_from=base"] * (path.stem in ("finetune", "lora", "distill"))
    )
    assert (config.recipe.optimizer == "muon") == (bool(config.model.learnt_alignment) or path.stem == "fast")


@pytest.mark.parametrize(
    ("model", "millions"), [("f5_small", 159), ("f5_small_v0", 159), ("f5_base", 337), ("f5_base_v0", 337)]
)
def test_the_published_sizes_and_variants(model, millions):
    architecture = build_config(f"model={model}").model
    with torch.device("meta"):
        parameters = F5TTS(["token"] * 2545, **architecture.to_dict()).parameters()
    assert round(sum(parameter.numel() for parameter in parameters) / 1e6) == millions
    flags = (architecture.text_mask_padding, architecture.rotary_attention_heads)
    assert flags == ((False, 1) if model.endswith("v0") else (True, None))


@pytest.mark.parametrize("path", ["/data/josé/my run", "runs/epoch=0,a(1)", "1e3", "it's", "C:\\runs\\"])
def test_paths_pass_through_hydra_unchanged(path):
    assert compose_config([f"run_dir={path}"])["run_dir"] == path


def test_users_can_add_config_groups(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "mine.yaml").write_text(
        "# @package _global_\ndefaults: [f5_tiny, _self_]\nmodel: {depth: 7}\n"
    )
    config = build_config("model=mine", source=ConfigSource(extra_directory=tmp_path))
    assert (config.model.depth, config.model.hidden_size, config.run_dir.name) == (7, 192, "mine")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.train_manifest=missing.tsv", "missing.tsv: cannot read the manifest"),
        ("data.batch_frame=100", "data: unknown key 'batch_frame'. Did you mean 'batch_frames'?"),
        ("+trainer.max_step=1", "Did you mean 'max_steps'?"),
        ("modle=f5_tiny", "Did you mean 'model'?"),
        ("sead=1", "Did you mean 'seed'?"),
        ("model=f5_huge", "There is no model=f5_huge. Choose from: f5_base,"),
        ("model.depth=deep", "model.depth: Input should be a valid integer"),
        ("trainer.max_time=10min", "DD:HH:MM:SS"),
        ("trainer.devices=0", "devices"),
        ("trainer.precision=bf16-true", "float32"),
        ("trainer.max_time=10", "DD:HH:MM:SS"),
        ("trainer.strategy=fsdp", "the strategy fsdp is not supported"),
        ("trainer.min_epochs=1", "min_epochs cannot be set"),
        ("+callbacks.mine={{_target_:no.Such}}", "Cannot build callbacks.mine"),
        ("+callbacks.mine={{patience:1}}", "callbacks.mine needs a _target_"),
        ("seed=1,2", "Add --multirun"),
        ("experiment=null", "Cannot compose"),
        ("hydra.run.dir=out", "Pass the directory as run_dir"),
        ("previews.vocoder=hifigan", "Unknown vocoder"),
        ("max_steps", "key=value"),
        ("data.batch_frames=5", "counts mel frames (94 a second), not clips. The shortest clip has"),
        ("data.max_seconds=0.2", "No clip can be used"),
        ("data.token_list={tokens}", "train.tsv:1: symbols that are not in the token list: "),
    ],
)
def test_an_input_error_exits_with_status_2_and_one_message(manifest, tmp_path, capsys, override, message):
    (tmp_path / "tokens.txt").write_text("a\n \n")
    overrides = ["previews.count=1", "trainer.max_steps=1", override.format(tokens=tmp_path / "tokens.txt")]
    assert run_train(manifest, tmp_path / "run", *overrides) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run" / "checkpoints").exists()


def run_synth(run, *arguments):
    return main(["synth", "--checkpoint", str(run), "--vocoder", "griffin-lim", "--steps", "2", *map(str, arguments)])


def test_a_text_a_text_file_and_a_list_produce_the_same_file(turbo_run, manifest, tmp_path):
    audio, text = read_first_clip(manifest)
    (tmp_path / "text.txt").write_bytes("\ufeffab\r\ncd\r\n".encode())
    (tmp_path / "list.tsv").write_text(f"listed\t{text}\t{os.path.relpath(audio, tmp_path)}\tab cd\n")
    reference = ["--ref-audio", audio, "--ref-text", text]
    assert run_synth(turbo_run, *reference, "--text", "ab cd", "--output", tmp_path / "text.wav") == 0
    assert (
        run_synth(turbo_run, *reference, "--text-file", tmp_path / "text.txt", "--output", tmp_path / "file.wav") == 0
    )
    assert run_synth(turbo_run, "--list", tmp_path / "list.tsv", "--output-dir", tmp_path) == 0
    assert len({(tmp_path / f"{name}.wav").read_bytes() for name in ("text", "file", "listed")}) == 1
    assert soundfile.info(tmp_path / "text.wav").samplerate == RATE


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("two\t{text}\t{audio}\txyz", "list.tsv:2: the text has symbols"),
        ("two\t{text}\tmissing.wav\tab", "list.tsv:2: cannot read the audio file"),
        ("ONE\t{text}\t{audio}\tab", "list.tsv:2: the name 'ONE' is already on line 1"),
        ("../two\t{text}\t{audio}\tab", "list.tsv:2: the name '../two'"),
        ("two\t{text}\tout/one.wav\tab", "one.wav is one of this command's own files"),
    ],
)
def test_a_list_is_fully_validated_before_anything_is_written(turbo_run, manifest, tmp_path, capsys, row, message):
    audio, text = read_first_clip(manifest)
    (tmp_path / "list.tsv").write_text(f"one\t{{text}}\t{{audio}}\tab\n{row}\n".format(text=text, audio=audio))
    assert run_synth(turbo_run, "--list", tmp_path / "list.tsv", "--output-dir", tmp_path / "out") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_missing_checkpoint_is_named(tmp_path, capsys):
    assert run_synth(tmp_path / "gone", "--ref-audio", "a.wav", "--ref-text", "a", "--text", "b") == 2
    assert "gone: there is no such checkpoint" in capsys.readouterr().err


def test_the_wheel_trains_outside_the_checkout(manifest, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], check=True, cwd=ROOT)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    code = "import sys, f5_lightning.cli.main as m; assert 'site/f5' in m.__file__; sys.exit(m.main())"
    arguments = ["train", *build_train_arguments(manifest, "run", "trainer.max_steps=1")]
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, cwd=tmp_path, env=env)
    assert (tmp_path / "run" / "checkpoints" / "last.ckpt").exists()


def test_help_does_not_import_torch_and_synthesis_does_not_import_the_compiler(turbo_run, manifest, tmp_path):
    code = """
import contextlib, sys
from f5_lightning.cli.main import COMMANDS, main
for command in [[], ["units", "fit"], ["units", "encode"], *([name] for name in COMMANDS)]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
    assert "torch" not in sys.modules, command
assert main(sys.argv[1:]) == 0 and not {"torch._dynamo", "lightning"} & set(sys.modules)
"""
    audio, text = read_first_clip(manifest)
    flags = [f"--checkpoint={turbo_run}", f"--ref-audio={audio}", f"--ref-text={text}", "--vocoder=griffin-lim"]
    subprocess.run([sys.executable, "-c", code, "synth", "--text=ab", *flags], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("overrides", "optimizer", "ctc_weight", "warmup_steps"),
    [
        ("seed=0", "adamw", 0.1, 20_000),
        ("recipe=paper", "adamw", 0, 20_000),
        ("model=f5_base", "adamw", 0, 20_000),
        ("model=turbo_small", "muon", 0.1, 60),
        ("init_from=base", "adamw", 0, 1000),
        ("init_from=base model=f5_small experiment=finetune", "adamw", 0, 1000),
    ],
)
def test_overrides_select_the_expected_recipe(overrides, optimizer, ctc_weight, warmup_steps):
    recipe = build_config(*overrides.split()).recipe
    assert (recipe.optimizer, recipe.ctc_weight, recipe.warmup_steps) == (optimizer, ctc_weight, warmup_steps)


@pytest.mark.parametrize("named", ["recipe=finetune", "experiment=finetune", "model=f5_base", "model=turbo_small"])
def test_naming_a_fine_tunes_default_or_its_model_keeps_its_recipe_and_length(named):
    expected = build_config("init_from=base")
    actual = build_config("init_from=base", named)
    assert (actual.recipe, actual.trainer, actual.run_dir) == (expected.recipe, expected.trainer, expected.run_dir)

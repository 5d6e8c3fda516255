import pytest
import torch
from support import (
    TURBO,
    assert_same_weights,
    create_random_model,
    read_checkpoint,
    read_first_clip,
    read_metrics,
    run_train,
)

from f5_lightning import F5LightningModule, InputError, Synthesizer, load_model
from f5_lightning.cli.main import main
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.solver import Guidance, Schedule
from f5_lightning.training.distillation import Distillation
from f5_lightning.training.recipe import Recipe

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("options", [{}, TURBO], ids=["f5", "turbo"])
def test_single_step_target_matches_the_teachers_sample(options):
    flow = create_random_model(**options).flow
    batch = SpeechBatch(torch.randn(2, 30, 100), torch.tensor([30, 25]), torch.randint(5, (2, 6)), torch.tensor([6, 4]))
    flow_sample = flow.sample_inputs(batch)
    recipe = Recipe(distill_steps=1, distill_substeps=5, distill_guidance=1.5)
    _, state, velocity = Distillation(flow, recipe).compute_target(batch, flow_sample, torch.tensor([0.0, 1.0]))
    schedule = Schedule(torch.linspace(0, 1, 6), Guidance(1.5))
    sampled = flow.sample_mel(flow.add_durations(batch), ~flow_sample.infill_mask, flow_sample.noise, schedule)
    endpoint = flow.to_log_mel(state + velocity, batch, ~flow_sample.infill_mask)
    torch.testing.assert_close(
        endpoint[flow_sample.infill_mask], sampled[flow_sample.infill_mask], atol=1e-4, rtol=1e-4
    )


def run_distillation(teacher, manifest, run_dir, *overrides):
    paths = [f"init_from={teacher}", f"data.train_manifest={manifest}", f"run_dir={run_dir}"]
    small_run_overrides = ["data.batch_frames=200", "previews.count=0", "logger=csv", "checkpoint.every_steps=60"]
    return main(["train", "experiment=distill", *paths, *small_run_overrides, "trainer.max_steps=120", *overrides])


@pytest.mark.parametrize("model", ["turbo_tiny", "f5_tiny"])
def test_student_approximates_its_teacher_resumes_exactly_and_stores_its_step_count(model, manifest, tmp_path, capsys):
    teacher = tmp_path / "teacher"
    student = tmp_path / "student"
    assert run_train(manifest, teacher, f"model={model}", "recipe=fast", "trainer.max_steps=200") == 0
    assert run_distillation(teacher, manifest, student) == 0
    assert read_metrics(student)[0]["train/distillation_loss"]

    def synthesize_mels(run, **options):
        synthesizer = Synthesizer.from_checkpoint(run, "griffin-lim", quality="best")
        speeches = synthesizer.synthesize(["abc", "dcb", "bad", "ca", "db"], *read_first_clip(manifest), **options)
        return torch.cat([torch.from_numpy(speech.mel) for speech in speeches])

    expected = synthesize_mels(teacher, steps=32)
    assert (synthesize_mels(student) - expected).norm() < 0.8 * (
        synthesize_mels(teacher, steps=4, guidance=0) - expected
    ).norm()
    assert read_checkpoint(student)["model_spec"]["sampling"].items() >= {"steps": 4, "guidance": 0}.items()
    with pytest.raises(InputError, match="distilled for steps 4"):
        synthesize_mels(student, steps=16)
    assert run_distillation(student, manifest, tmp_path / "twice") == 2
    assert "not distilled itself" in capsys.readouterr().err

    assert run_distillation(teacher, manifest, tmp_path / "muon", "recipe.optimizer=muon", "trainer.max_steps=1") == 0
    teacher.rename(tmp_path / "gone")
    assert (
        run_distillation(teacher, manifest, tmp_path / "again", f"ckpt_path={student}/checkpoints/step_0000060.ckpt")
        == 0
    )
    assert_same_weights(read_checkpoint(student), read_checkpoint(tmp_path / "again"))
    assert run_train(manifest, tmp_path / "tuned", f"model={model}", f"init_from={student}", "trainer.max_steps=1") == 0
    assert read_checkpoint(tmp_path / "tuned")["model_spec"]["sampling"]["guidance"] == 2


def test_run_with_auxiliary_losses_resumes_exactly_and_loads_without_them(manifest, tmp_path, capsys):
    overrides = ["model=f5_tiny", "recipe=fast", "trainer.max_steps=6", "checkpoint.every_steps=3"]
    assert run_train(manifest, tmp_path / "baseline", *overrides) == 0
    resume_override = f"ckpt_path={tmp_path}/baseline/checkpoints/step_0000003.ckpt"
    assert run_train(manifest, tmp_path / "resumed", *overrides, resume_override) == 0
    assert_same_weights(read_checkpoint(tmp_path / "baseline"), saved := read_checkpoint(tmp_path / "resumed"))
    assert any(name.startswith("aids.ctc") for name in saved["state_dict"])
    module = F5LightningModule.load_from_checkpoint(tmp_path / "baseline/checkpoints/last.ckpt")
    torch.testing.assert_close(
        module.model.state_dict(), load_model(tmp_path / "baseline", weights="live").state_dict()
    )
    assert run_train(manifest, tmp_path / "other", *overrides, resume_override, "recipe.ctc_weight=0") == 2
    assert "other auxiliary losses" in capsys.readouterr().err

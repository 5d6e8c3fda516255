"""Writing a run's metadata files and creating its loggers."""

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers.logger import DummyLogger

from f5_lightning.checkpoint.adapters import BASE_DIRECTORY, compute_weights_checksum
from f5_lightning.checkpoint.load import LoadedCheckpoint, open_checkpoint
from f5_lightning.checkpoint.locate import EXPORTED_WEIGHTS
from f5_lightning.errors import AllRanksError, InputError
from f5_lightning.export.safetensors import export_safetensors
from f5_lightning.files import write_lines
from f5_lightning.text.vocabulary import write_token_list
from f5_lightning.training.loggers import CsvMetricsLogger, create_dashboard_loggers
from f5_lightning.training.plan import RunPlan
from f5_lightning.training.ranks import gather_objects
from f5_lightning.training.run_directory import RunDirectory


class RunMetadataWriter(Callback):
    """Writes to the run directory only after every rank has read from it and all checks have passed."""

    def __init__(self, plan: RunPlan) -> None:
        self.plan = plan

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        plan = self.plan
        steps = set(gather_objects(plan.first_step))
        if len(steps) > 1:
            raise AllRanksError(
                f"The ranks found different newest checkpoints in {plan.directory.path}, at steps {sorted(steps)}. "
                "Check that every node can read that directory, then run the same command again."
            )
        batch_sizes = set(gather_objects(plan.data.batch_frames))
        if len(batch_sizes) > 1:
            raise AllRanksError(
                f"The nodes' GPUs imply different batch sizes. Set data.batch_frames={min(batch_sizes)}."
            )
        if not trainer.is_global_zero:
            trainer.loggers = [DummyLogger()]  # some of Lightning's callbacks require a logger
            return
        self._write_files()
        dashboard_loggers = create_dashboard_loggers(
            plan.config.logger, plan.directory.path, plan.record.id, plan.record.settings
        )
        trainer.loggers = [CsvMetricsLogger(plan.directory.metrics, plan.first_step), *dashboard_loggers]

    def _write_files(self) -> None:
        plan = self.plan
        directory = plan.directory
        directory.prepare_for_resume(plan.first_step, plan.resumed.path if plan.resumed else None)
        if plan.changes:
            directory.archive_config(plan.first_step)
        directory.write_config(plan.record.raw_config)
        directory.write_run_id(plan.record.id)
        write_token_list(directory.path / "tokens.txt", plan.spec.tokens)
        (directory.path / "left_out.txt").unlink(missing_ok=True)
        if any(plan.data.describe_excluded_clips()):
            write_lines(directory.path / "left_out.txt", plan.data.describe_excluded_clips())


def save_base_copy(base: LoadedCheckpoint, directory: RunDirectory) -> None:
    """Copy `base` into `directory`. Adapters require its exact weights, and its file may be changed or deleted."""
    copy = directory.path / BASE_DIRECTORY
    if not (copy / EXPORTED_WEIGHTS).exists():
        export_safetensors(base, copy, overwrite=True)
    elif base.location.weights_path != copy.absolute() / EXPORTED_WEIGHTS and (
        compute_weights_checksum(open_checkpoint(copy).weights) != compute_weights_checksum(base.weights)
    ):
        raise InputError(f"{copy} holds another model than {base.location.weights_path}. Choose a new run_dir.")

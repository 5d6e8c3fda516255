"""Early warnings when a model is not learning to condition on its text."""

import logging

from lightning import LightningModule, Trainer

from f5_lightning.training.callbacks import RunCallback

# Intelligible models have had a margin above 2 and a gain above 0.2. F5's gain is 0 while it is unintelligible.
MIN_ALIGNER_MARGIN = 0.5
MIN_TEXT_GAIN = 0.05
log = logging.getLogger(__name__)


class TextConditioningMonitor(RunCallback):
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        metrics = self.module.aligner_metrics
        if not metrics:
            return
        error_rate = 100 * metrics["valid/aligner_error_rate"]
        margin = metrics["valid/aligner_margin"]
        log.info(
            "On held-out clips, the aligner's token error rate is %.0f%%, and its margin is %.2f.", error_rate, margin
        )
        if margin < MIN_ALIGNER_MARGIN:
            log.warning(
                "The aligner cannot find the transcripts in the audio, so the output will be unintelligible. Check "
                "that each text matches its clip. If it does, add speech, "
                "or start a new run with more recipe.aligner_steps."
            )

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or self.module.valid_metrics["valid/text_gain"] >= MIN_TEXT_GAIN:
            return
        advice = (
            "If this persists, check that each text matches its clip."
            if self.module.aligner_metrics
            else "This architecture can be very slow to learn alignment. model=turbo_tiny learns it within minutes."
        )
        log.warning(
            "The text is not being learnt: a wrong text has almost the same loss, "
            "so expect unintelligible output at step %d. %s",
            trainer.global_step,
            advice,
        )

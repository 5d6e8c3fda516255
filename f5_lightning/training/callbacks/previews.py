"""Audio previews synthesized from held-out texts during training."""

import logging
from pathlib import Path

import torch
from lightning import LightningModule, Trainer

from f5_lightning.audio.io import load_audio, save_audio
from f5_lightning.audio.plotting import save_alignment
from f5_lightning.audio.vocoders import Vocoder
from f5_lightning.data.manifest import Clip
from f5_lightning.data.sampler import BatchPlan
from f5_lightning.training.callbacks import RunCallback
from f5_lightning.training.loggers import AudioSample, log_sample
from f5_lightning.training.validation_synthesis import HeldOutPair, select_held_out_pairs, synthesize_pair

log = logging.getLogger(__name__)


class PreviewGenerator(RunCallback):
    """After each validation, synthesizes `count` validation texts with the EMA weights, prompted by other clips."""

    def __init__(self, directory: Path, count: int, vocoder: Vocoder, at_start: bool) -> None:
        self.output_directory = directory
        self.count = count
        self.vocoder = vocoder
        self.at_start = at_start
        self._pairs: list[HeldOutPair] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.at_start and trainer.global_step == 0:
            self.on_validation_end(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or not trainer.is_global_zero or not self.count:
            return
        self._pairs = self._pairs or select_held_out_pairs(self.module.data, self.count)
        for sample_index, pair in enumerate(self._pairs):
            name = f"step_{trainer.global_step:07d}_{sample_index}"
            try:
                audio_samples, images = self._generate_sample(pair, name, sample_index)
            except Exception as error:  # a failed preview must not stop training
                log.warning("No preview of %s: %s", pair.target.source_location, error)
                continue
            log_sample(trainer.loggers, trainer.global_step, sample_index, audio_samples, images)

    def _generate_sample(
        self, pair: HeldOutPair, name: str, sample_index: int
    ) -> tuple[list[AudioSample], dict[str, Path]]:
        speech = synthesize_pair(self.module, self.vocoder, pair)
        sample = AudioSample(
            "audio", self.output_directory / f"{name}.wav", f"Model (EMA, {self.vocoder.name}): {pair.target.text}"
        )
        reference = AudioSample(
            "reference", self.output_directory / f"reference_{sample_index}.wav", f"Reference: {pair.prompt.text}"
        )
        ground_truth = AudioSample(
            "true_recording", self.output_directory / f"true_recording_{sample_index}.wav", f"True: {pair.target.text}"
        )
        speech.save(sample.path)
        self._save_clip_audio(pair.prompt, reference.path)
        self._save_clip_audio(pair.target, ground_truth.path)
        images = {"spectrogram": self.output_directory / f"{name}.png"}
        speech.save_spectrogram(images["spectrogram"])
        if self.module.ema.flow.duration_model is not None:
            images["alignment"] = self.output_directory / f"{name}_alignment.png"
            self._plot_alignment(pair.target_index, images["alignment"])
        return [sample, reference, ground_truth], images

    def _save_clip_audio(self, clip: Clip, path: Path) -> None:
        """Save `clip` as WAV: its source may be a long recording, in a format that browsers do not play."""
        sample_rate = self.module.spec.mel.fs
        save_audio(path, load_audio(clip.audio, sample_rate), sample_rate)

    def _plot_alignment(self, clip_index: int, path: Path) -> None:
        """Plot the model's token-to-frame alignment of the validation clip at `clip_index`."""
        model = self.module.ema
        clip = self.module.data.valid_set[BatchPlan(0, [clip_index])].utterances
        ids = clip.ids[0, : int(clip.token_counts)]
        mel = clip.mel[0, : int(clip.frame_counts)]
        with torch.no_grad():
            durations = model.flow.align(ids.to(model.device), mel.to(model.device))
        space_id = self.module.data.frontend.vocabulary.space_id
        labels = [" " if token_id == space_id else model.tokens[token_id] for token_id in ids.tolist()]
        save_alignment(path, mel.numpy(), labels, durations.tolist())

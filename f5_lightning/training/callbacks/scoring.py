"""WER and speaker similarity of held-out texts at each validation."""

import logging

import torch
from lightning import LightningModule, Trainer

from f5_lightning.asr.whisper import SAMPLE_RATE
from f5_lightning.audio.io import load_audio, resample_audio
from f5_lightning.audio.vocoders import Vocoder
from f5_lightning.errors import InputError
from f5_lightning.evaluation.bootstrap import UtteranceScores, estimate_metrics
from f5_lightning.evaluation.score_file import Pair
from f5_lightning.evaluation.scorers import Scorers, score_missing_output
from f5_lightning.training.callbacks import RunCallback
from f5_lightning.training.config import ScoringConfig
from f5_lightning.training.monitor import publish_metrics
from f5_lightning.training.ranks import gather_objects
from f5_lightning.training.validation_synthesis import HeldOutPair, select_held_out_pairs, synthesize_pair

LANGUAGE_DETECTION_CLIP_COUNT = 3
log = logging.getLogger(__name__)


class ScoringCallback(RunCallback):
    def __init__(self, config: ScoringConfig, vocoder: Vocoder, device: torch.device) -> None:
        self.count = config.count
        self.vocoder = vocoder
        self.scorers = Scorers(config, device)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        rows = []
        failure = None
        try:
            rows = self._score_local_shard(trainer)
        except Exception as error:  # must not stop training, and the other ranks are waiting for this one
            failure = repr(error)
        failures = [message for message in gather_objects(failure) if message]
        if failures:
            log.warning("step %d: no scores, because scoring failed: %s", trainer.global_step, failures[0])
            return
        estimates = estimate_metrics([row for shard in gather_objects(rows) for row in shard])
        del estimates["mean_wer"]
        metrics = {f"valid/{name}": estimate.value for name, estimate in estimates.items()}
        self.module.valid_metrics |= metrics
        publish_metrics(trainer, metrics)
        summary = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
        log.info("step %d: %s", trainer.global_step, summary)

    def _score_local_shard(self, trainer: Trainer) -> list[UtteranceScores]:
        pairs = select_held_out_pairs(self.module.data, self.count)
        default_language = self.module.data.text.language or self._detect_language(pairs)
        local_pairs = pairs[trainer.global_rank :: trainer.world_size]
        return [self._score_pair(pair, pair.target.language or default_language) for pair in local_pairs]

    def _detect_language(self, pairs: list[HeldOutPair]) -> str:
        prompts = [load_audio(pair.prompt.audio, SAMPLE_RATE) for pair in pairs[:LANGUAGE_DETECTION_CLIP_COUNT]]
        return self.scorers.recognizer.detect_language(prompts)

    def _score_pair(self, held_out: HeldOutPair, language: str) -> UtteranceScores:
        pair = Pair(name=held_out.target.id, text=held_out.target.text, prompt_audio=held_out.prompt.audio)
        try:
            speech = synthesize_pair(self.module, self.vocoder, held_out)
            clip = resample_audio(speech.waveform, speech.sample_rate, SAMPLE_RATE)
            return self.scorers.score_clips([clip], [pair], language)[0]
        except InputError as error:
            log.warning("Every word of %s counts as an error: %s", held_out.target.source_location, error)
            return score_missing_output(pair, language)

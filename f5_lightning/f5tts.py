"""`F5TTS`: the mel front end and the flow behind ESPnet3's interface."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from f5_lightning.audio.mel import LogMel
from f5_lightning.audio.mel_settings import MelSettings
from f5_lightning.errors import InputError
from f5_lightning.model.architecture import ModelConfig
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.designs import build_flow
from f5_lightning.model.masks import apply_mask, build_length_mask
from f5_lightning.model.pitch import MelBank
from f5_lightning.model.solver import Guidance, Schedule, build_timesteps
from f5_lightning.text.vocabulary import read_token_list

MAX_FRAMES = 65_536
_DEFAULTS = ModelConfig()


class F5TTS(nn.Module):
    """F5-TTS. The defaults are upstream's `F5TTS_v1_Base`; docs/model.md describes each argument."""

    def __init__(
        self,
        token_list: str | Sequence[str],
        feats_extract_config: Mapping[str, Any] | None = None,
        hidden_size: int = _DEFAULTS.hidden_size,
        depth: int = _DEFAULTS.depth,
        attention_heads: int = _DEFAULTS.attention_heads,
        attention_head_size: int = _DEFAULTS.attention_head_size,
        feed_forward_multiplier: float = _DEFAULTS.feed_forward_multiplier,
        text_embedding_size: int | None = _DEFAULTS.text_embedding_size,
        convolution_layers: int = _DEFAULTS.convolution_layers,
        dropout: float = _DEFAULTS.dropout,
        query_key_normalization: Literal["rms_norm"] | None = _DEFAULTS.query_key_normalization,
        text_mask_padding: bool = _DEFAULTS.text_mask_padding,
        rotary_attention_heads: int | None = _DEFAULTS.rotary_attention_heads,
        long_skip_connection: bool = _DEFAULTS.long_skip_connection,
        checkpoint_activations: bool = _DEFAULTS.checkpoint_activations,
        sigma: float = _DEFAULTS.sigma,
        audio_drop_probability: float = _DEFAULTS.audio_drop_probability,
        condition_drop_probability: float = _DEFAULTS.condition_drop_probability,
        mask_fraction_range: tuple[float, float] = _DEFAULTS.mask_fraction_range,
        ode_solver_method: str = _DEFAULTS.ode_solver_method,
        learnt_alignment: bool | Literal["ctc"] = _DEFAULTS.learnt_alignment,
        normalize_mel: bool = _DEFAULTS.normalize_mel,
        frames_per_token: int = _DEFAULTS.frames_per_token,
        prediction: Literal["velocity", "mel"] = _DEFAULTS.prediction,
        anchor_reference: bool = _DEFAULTS.anchor_reference,
        voice_summary: bool | Literal["learnt"] = _DEFAULTS.voice_summary,
        noise_offset: float = _DEFAULTS.noise_offset,
        pitch: bool = _DEFAULTS.pitch,
        block_kernel_size: int = _DEFAULTS.block_kernel_size,
        window_frames: int | None = _DEFAULTS.window_frames,
        temperature: float = _DEFAULTS.temperature,
        last_flow_time: float = _DEFAULTS.last_flow_time,
        residual_spread: float = _DEFAULTS.residual_spread,
        envelope_discount: float = _DEFAULTS.envelope_discount,
        block: Mapping[str, Any] | None = None,
    ) -> None:
        arguments = locals()
        super().__init__()
        if not isinstance(token_list, str | list | tuple):
            raise InputError(f"token_list must be a list, a tuple or a path as str, not {type(token_list).__name__}.")
        self.tokens = read_token_list(Path(token_list)) if isinstance(token_list, str) else list(token_list)
        self.architecture = ModelConfig.from_dict(
            {name: arguments[name] for name in ModelConfig.model_fields}, "the arguments of F5TTS"
        )
        self.log_mel = LogMel(MelSettings.from_dict(dict(feats_extract_config or {}), "feats_extract_config"))
        bank = MelBank(self.log_mel.filters, self.log_mel.settings.fs, self.log_mel.settings.win_length)
        self.flow = build_flow(len(self.tokens), bank, self.architecture)

    @property
    def device(self) -> torch.device:
        return self.flow.dit.output.weight.device

    def forward(
        self, text: Tensor, text_lengths: Tensor, speech: Tensor, speech_lengths: Tensor, **_: Any
    ) -> tuple[Tensor, dict[str, Tensor], None]:
        """Return the training loss for padded token ids `text` [B, L] and waveforms `speech` [B, S]."""
        aligner = self.flow.conditioner.ctc_aligner
        if aligner is not None and not aligner.is_fitted:
            raise InputError("This model's aligner has not been fitted. Start its training with F5LightningModule.")
        mel, frame_counts = self.log_mel(speech, speech_lengths)
        batch = SpeechBatch(mel, frame_counts, text, text_lengths)
        losses = self.flow(batch, self.flow.sample_inputs(batch))
        loss = torch.stack(list(losses.values())).sum()
        return loss, {"loss": loss.detach()}, None

    def collect_feats(
        self, text: Tensor | None, text_lengths: Tensor | None, speech: Tensor, speech_lengths: Tensor, **_: Any
    ) -> dict[str, Tensor]:
        """Return the log-mels [B, T, M], zero in the padding, and their frame counts."""
        mel, frame_counts = self.log_mel(speech, speech_lengths)
        return {"feats": apply_mask(mel, build_length_mask(frame_counts, mel.shape[1])), "feats_lengths": frame_counts}

    @torch.no_grad()
    def inference(
        self,
        text: Tensor,
        speech: Tensor | None = None,
        duration: int | None = None,
        steps: int = 32,
        guidance_strength: float = 2.0,
        sway_sampling_coefficient: float | None = -1.0,
        noise: Tensor | None = None,
        reference_tokens: int | None = None,
        **_: Any,
    ) -> dict[str, Tensor]:
        """Continue the reference `speech`, a waveform [S] or log-mel [R, M], as `feat_gen` [duration - R, M].

        `text` [L] contains the ids of reference and target together. `duration` counts the reference's frames too, and
        defaults to the length of `noise` [duration, M], or else to 2R. A model with a learned alignment predicts it
        instead, if `reference_tokens` gives the reference's token count. Leaves the model in eval mode.
        """
        self.eval()
        reference = self._compute_reference_mel(speech)
        ids = self._validate_ids(text)
        if duration is None and noise is not None:
            duration = len(noise)
        duration_model = self.flow.duration_model
        if duration is None and not (duration_model and reference_tokens):
            duration = 2 * len(reference)
        if duration is not None:
            duration = max(int(duration), len(ids) + 1, len(reference) + 1)
        durations = duration_model.plan_durations(ids, reference, reference_tokens, duration) if duration_model else []
        frames = min(duration or sum(durations), MAX_FRAMES)

        shape = (frames, reference.shape[1])
        if noise is None:
            noise = torch.randn(shape, device=self.device)
        elif noise.shape != shape:
            raise InputError(f"noise must have the shape {list(shape)}, but has {list(noise.shape)}.")
        mel = functional.pad(reference, (0, 0, 0, frames - len(reference)))
        batch = SpeechBatch(mel[None], ids.new_tensor([frames]), ids[None], ids.new_tensor([len(ids)]))
        prompt_mask = build_length_mask(ids.new_tensor([len(reference)]), frames)
        schedule = Schedule(build_timesteps(steps, sway_sampling_coefficient), Guidance(guidance_strength))
        if durations:
            batch = batch._replace(durations=ids.new_tensor([durations]))
        sampled = self.flow.sample_mel(batch, prompt_mask, noise[None].to(mel), schedule)
        return {"feat_gen": sampled[0, len(reference) :]}

    def _compute_reference_mel(self, speech: Tensor | None) -> Tensor:
        if speech is None:
            raise InputError("inference needs `speech`: a reference waveform [samples] or log-mel [frames, n_mels].")
        speech = speech.to(self.device)
        bins = self.log_mel.settings.n_mels
        if speech.ndim == 1:
            return self.log_mel.transform_waveform(speech)
        if speech.ndim != 2 or speech.shape[1] != bins:
            raise InputError(
                f"speech has the shape {list(speech.shape)}. Pass a waveform [samples], without a channel axis, "
                f"or a log-mel [frames, {bins}]."
            )
        return speech.float()

    def _validate_ids(self, text: Tensor) -> Tensor:
        if text.ndim != 1 or ((text < 0) | (text >= len(self.tokens))).any():
            raise InputError(f"text must be one row of token ids from 0 to {len(self.tokens) - 1}.")
        if self.flow.duration_model is not None and len(text) < 2:
            raise InputError("text needs at least one token for the reference and one for the target.")
        return text.to(self.device, torch.long)

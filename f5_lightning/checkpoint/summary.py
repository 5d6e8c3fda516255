"""A human-readable checkpoint summary, for `info` and model cards."""

from collections.abc import Mapping

from f5_lightning.checkpoint.load import LoadedCheckpoint
from f5_lightning.checkpoint.upstream import VARIANTS
from f5_lightning.model.architecture import ModelConfig

MAX_DISPLAYED_TOKENS = 60


def collect_summary_fields(checkpoint: LoadedCheckpoint) -> dict[str, str]:
    spec = checkpoint.spec
    mel = spec.mel
    block = spec.architecture.block
    weights = "EMA" if checkpoint.weights_kind == "ema" else "live"
    if checkpoint.step:
        weights += f", step {checkpoint.step}"
    fields = {
        "Weights": weights,
        "Network": _describe_network(checkpoint),
        "Custom block": f"{block.target}, which needs --allow-plugins" if block else "",
        "Mel": f"{mel.kind}, {mel.fs} Hz, {mel.n_mels} bins, FFT {mel.n_fft}, hop {mel.hop_length}",
        "Tokeniser": str(spec.text.config.get("g2p") or spec.text.config.get("token_type", "char")),
        "Tokens": str(len(spec.tokens)),
        "Languages": ", ".join(filter(None, spec.text.languages)),
        "Longest clip": f"{spec.trained_range.max_seconds:.1f} s",
        "Sampling": ", ".join(f"{key} {value}" for key, value in spec.sampling if value is not None),
        "Distilled": "yes, for exactly these steps" if spec.distilled else "",
        "Started from": spec.lineage.base or "",
        "Licence": spec.lineage.licence or "not stated",
    }
    return {name: value for name, value in fields.items() if value}


def format_checkpoint_summary(checkpoint: LoadedCheckpoint) -> str:
    tokens = checkpoint.spec.tokens
    token_preview = " ".join(map(repr, tokens[:MAX_DISPLAYED_TOKENS]))
    if len(tokens) > MAX_DISPLAYED_TOKENS:
        token_preview += " ..."
    return format_columns(
        {
            "File": str(checkpoint.location.weights_path),
            "Kind": checkpoint.kind,
            **collect_summary_fields(checkpoint),
            "Symbols": token_preview,
        }
    )


def format_columns(rows: Mapping[str, str]) -> str:
    return "\n".join(f"{name + ':':14}{value}" for name, value in rows.items())


def _describe_network(checkpoint: LoadedCheckpoint) -> str:
    architecture = checkpoint.spec.architecture
    parameters = sum(tensor.numel() for tensor in checkpoint.weights.values())
    return (
        f"{_identify_model_family(architecture)}, {parameters / 1e6:.1f} M parameters, "
        f"width {architecture.hidden_size}, depth {architecture.depth}, {architecture.attention_heads} heads"
    )


def _identify_model_family(architecture: ModelConfig) -> str:
    if architecture.list_turbo_options():
        return "turbo"
    for variant in ("v1", "v0"):
        if VARIANTS[variant]["architecture"].items() <= architecture.to_dict().items():
            return f"F5 {variant}"
    return "F5 with custom flags"

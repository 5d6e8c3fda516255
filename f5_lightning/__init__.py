"""Train, fine-tune and run F5-TTS."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from f5_lightning.checkpoint.load import load_model
    from f5_lightning.data.token_list import create_token_list
    from f5_lightning.errors import InputError
    from f5_lightning.export.onnx_runner import OnnxSynthesizer
    from f5_lightning.f5tts import F5TTS
    from f5_lightning.synthesis.synthesizer import Synthesizer
    from f5_lightning.text.text_config import TextConfig
    from f5_lightning.training.datamodule import F5DataModule
    from f5_lightning.training.module import F5LightningModule
    from f5_lightning.units.unit_ids import DiscreteSSLTokenizer

__all__ = [
    "F5TTS",
    "DiscreteSSLTokenizer",
    "F5DataModule",
    "F5LightningModule",
    "InputError",
    "OnnxSynthesizer",
    "Synthesizer",
    "TextConfig",
    "create_token_list",
    "load_model",
]

# Imported lazily, so that `--help` and the text tools do not import torch.
_MODULES = {
    "F5TTS": "f5tts",
    "DiscreteSSLTokenizer": "units.unit_ids",
    "F5DataModule": "training.datamodule",
    "F5LightningModule": "training.module",
    "InputError": "errors",
    "OnnxSynthesizer": "export.onnx_runner",
    "Synthesizer": "synthesis.synthesizer",
    "TextConfig": "text.text_config",
    "create_token_list": "data.token_list",
    "load_model": "checkpoint.load",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

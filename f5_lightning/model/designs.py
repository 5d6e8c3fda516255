"""The only module that selects a model design from its settings."""

from f5_lightning.model.architecture import ModelConfig
from f5_lightning.model.conditioner import Conditioner, F5Conditioner
from f5_lightning.model.flow import ConditionalFlowMatching
from f5_lightning.model.legacy.turbo_v1 import LegacyFlow, MonotonicConditioner
from f5_lightning.model.pitch import MelBank
from f5_lightning.model.turbo import TurboConditioner

_CONDITIONER_TYPES: dict[bool | str, type[Conditioner]] = {
    False: F5Conditioner,
    "ctc": TurboConditioner,
    True: MonotonicConditioner,
}


def get_conditioner_type(architecture: ModelConfig) -> type[Conditioner]:
    """Its class attributes describe a design without building a model."""
    return _CONDITIONER_TYPES[architecture.learnt_alignment]


def build_flow(vocabulary_size: int, bank: MelBank, architecture: ModelConfig) -> ConditionalFlowMatching:
    conditioner = get_conditioner_type(architecture)(vocabulary_size, bank, architecture)
    flow_type = LegacyFlow if list_legacy_options(architecture) else ConditionalFlowMatching
    return flow_type(conditioner, architecture)


def list_legacy_options(architecture: ModelConfig) -> list[str]:
    """Return the keys whose values only a stored checkpoint may select."""
    is_legacy = {
        "learnt_alignment": architecture.learnt_alignment is True,
        "voice_summary": architecture.voice_summary is True,
        "anchor_reference": architecture.anchor_reference,
        "noise_offset": architecture.noise_offset > 0,
    }
    return [key for key in is_legacy if is_legacy[key]]

"""`trainer.precision=auto` for a run that starts from trained weights, or resumes."""

import logging
from dataclasses import replace

from f5_lightning.acceleration.precision import exceeds_bfloat16_tolerance
from f5_lightning.checkpoint.load import LoadedCheckpoint
from f5_lightning.training.config import TrainConfig
from f5_lightning.training.hardware import Hardware
from f5_lightning.training.saved_run import SavedRun

FALLBACK_PRECISIONS = {"cuda": "16-mixed", "cpu": "32-true"}
log = logging.getLogger(__name__)


def apply_safe_precision(
    hardware: Hardware, config: TrainConfig, base: LoadedCheckpoint | None, resumed: SavedRun | None
) -> Hardware:
    """bfloat16 is used only if the base's attention stays accurate in it. A resumed run keeps its precision."""
    if config.trainer.precision != "auto" or hardware.settings["precision"] != "bf16-mixed":
        return hardware
    fallback_precision = FALLBACK_PRECISIONS[hardware.device.type]
    if resumed:
        needs_fallback = _has_used_fallback_precision(resumed, fallback_precision)
    else:
        # `inherit_settings` has checked that the config names the base's block.
        needs_fallback = base is not None and exceeds_bfloat16_tolerance(
            base.build_model(allow_plugins=True).flow, hardware.device
        )
    if not needs_fallback:
        return hardware
    if not resumed:
        log.info("The attention of these weights loses precision in bfloat16, so this run uses %s.", fallback_precision)
    return replace(hardware, settings=hardware.settings | {"precision": fallback_precision})


def _has_used_fallback_precision(resumed: SavedRun, fallback_precision: str) -> bool:
    """On another device type, only a fine-tune keeps avoiding bfloat16, because its base may require that."""
    previous_precision = resumed.config.trainer.precision
    if resumed.spec.lineage.base:
        return previous_precision in FALLBACK_PRECISIONS.values()
    return previous_precision == fallback_precision

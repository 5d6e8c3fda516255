"""`f5-lightning serve`."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass

from f5_lightning.cli.checkpoint_flags import Checkpoint
from f5_lightning.cli.parsing import parse_flags
from f5_lightning.cli.synthesis_flags import PUBLISHED_MODEL, SynthesisFlags, VoiceFlags
from f5_lightning.errors import import_extra


@dataclass(frozen=True, kw_only=True)
class Flags(SynthesisFlags):
    """Serve a web page, and POST /v1/audio/speech."""

    checkpoint: Checkpoint = PUBLISHED_MODEL
    host: str = "127.0.0.1"
    """a non-loopback host requires a secret in F5_LIGHTNING_TOKEN"""
    port: int = 7860
    """0 selects a free port"""
    voice: VoiceFlags


def main(arguments: Sequence[str]) -> None:
    flags = parse_flags(Flags, "serve", arguments)
    server = import_extra("f5_lightning.serving.server", "serve")
    token = server.read_auth_token(flags.host)

    from f5_lightning.serving.model_registry import ModelRegistry
    from f5_lightning.serving.service import Service

    registry = ModelRegistry(flags.checkpoint, flags.load_synthesizer)
    voices = flags.voice.load_voices(registry.default_model, flags.get_request_options())
    service = Service(registry, voices, flags.get_request_options())
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that SIGTERM also deletes the uploads
    server.run_server(service, flags.host, flags.port, token)

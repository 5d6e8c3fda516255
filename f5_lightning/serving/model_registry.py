"""The served checkpoint, and the other checkpoints of its run."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from f5_lightning.errors import InputError
from f5_lightning.synthesis.synthesizer import Synthesizer

DEFAULT_MODEL_ID = "served"
MODEL_CACHE_SIZE = 2


class ModelRegistry:
    """`load` loads `checkpoint`, or another checkpoint of the same run."""

    def __init__(self, checkpoint: str, load: Callable[[str], Synthesizer]) -> None:
        self.default_model = load(checkpoint)
        self.default_model.engine.check_accepts_text()
        # Only the last path component, so that the server's directories are not exposed to clients.
        self.name = Path(checkpoint).resolve().name
        self._checkpoint_directory = Path(checkpoint) / "checkpoints"
        self._load_model = load
        self._load_cached_checkpoint = lru_cache(MODEL_CACHE_SIZE)(self._load_checkpoint)

    def list_checkpoints(self) -> dict[str, Path]:
        """Return checkpoint paths by name. Requests select a name, and never supply a path."""
        return {path.stem: path for path in sorted(self._checkpoint_directory.glob("[!.]*.ckpt"))}

    def get_synthesizer(self, name: str) -> Synthesizer:
        """Load the checkpoint `name`, which is a key of `list_checkpoints`."""
        try:
            path = self.list_checkpoints()[name]
            return self._load_cached_checkpoint(path, path.stat().st_mtime_ns)
        except (KeyError, FileNotFoundError):
            raise InputError("That checkpoint is not in the run any more. Choose another.") from None

    def format_title(self, synthesizer: Synthesizer) -> str:
        return self.name if synthesizer.step is None else f"{self.name}, step {synthesizer.step}"

    def _load_checkpoint(self, path: Path, mtime_ns: int) -> Synthesizer:
        """`mtime_ns` is only part of the cache key, because a training run keeps overwriting `last.ckpt`."""
        synthesizer = self._load_model(str(path))
        synthesizer.engine.recognizer = self.default_model.engine.recognizer
        return synthesizer

"""Resolves a checkpoint argument to its weights file and sibling files."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from f5_lightning.checkpoint.spec import DEFAULT_MODEL
from f5_lightning.errors import InputError, format_list, format_suggestion
from f5_lightning.hub import HubRepository

OFFICIAL_REPOSITORY = "SWivid/F5-TTS"
OFFICIAL_FILES = {
    "F5TTS_v1_Base": "model_1250000.safetensors",
    "F5TTS_v1_Base_no_zero_init": "model_1250000.safetensors",
    "F5TTS_Base": "model_1200000.safetensors",
    "F5TTS_Base_bigvgan": "model_1250000.pt",
}
# The weights files that upstream's SHARED.md lists with a config. Every one of those configs is the variant v0.
COMMUNITY_V0_FILES = {
    "AsmoKoskinen/F5-TTS_Finnish_Model": "model_common_voice_fi_vox_populi_fi_20241206.safetensors",
    "RASPIAUDIO/F5-French-MixedSpeakers-reduced": "model_last_reduced.pt",
    "hvoss-techfak/F5-TTS-German": "model_f5tts_german.pt",
    "SPRINGLab/F5-Hindi-24KHz": "model_2500000.safetensors",
    "alien79/F5-TTS-italian": "model_159600.safetensors",
    "Jmica/F5TTS": "JA_21999120/model_21999120.pt",
    "RaivisDejus/F5-TTS-Latvian": "model.safetensors",
    "hotstone228/F5-TTS-Russian": "model_last.safetensors",
}
WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt")
EXPORTED_WEIGHTS = "model.safetensors"
LAST_CHECKPOINT = "last.ckpt"
MAX_BUNDLE_DEPTH = 3
"""The maximum directory depth of a checkpoint in an ESPnet bundle."""
_BUNDLE_PATTERNS: list[str] = ["*/" * depth + LAST_CHECKPOINT for depth in range(1, MAX_BUNDLE_DEPTH + 1)]
# pathlib keeps only one of the two slashes.
_HUB_PATH = re.compile(r"hf://?(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/?(?P<file>.*)")


class CheckpointLocation:
    """A weights file on disk."""

    def __init__(self, weights: Path) -> None:
        self.weights_path = weights
        self.name = weights.name
        self.directory_name = weights.absolute().parent.name
        self.listed_variant: str | None = None
        """The variant that upstream's list of community models gives for this file."""

    def find_sibling_file(self, name: str) -> Path | None:
        """Return the file at path `name`, relative to the weights' directory, if it exists."""
        path = self.weights_path.parent / name
        return path if path.is_file() else None

    def find_siblings(self, pattern: str) -> list[Path]:
        """Return the files in the weights' directory whose names match the glob `pattern`."""
        return sorted(self.weights_path.parent.glob(pattern))

    def find_yaml_files(self) -> list[Path]:
        return self.find_siblings("[!.]*.y*ml")


class HubCheckpointLocation(CheckpointLocation):
    """A weights file in a Hugging Face repository. Files are downloaded on demand."""

    def __init__(self, repository: str, revision: str | None, file: str) -> None:
        self._repository = HubRepository(repository, revision)
        path = PurePosixPath(file)
        if path.suffix not in WEIGHT_SUFFIXES:
            path = self._find_weights(path)
        self._directory = path.parent
        super().__init__(self._repository.download_file(str(path), self._describe_manual_download(path.parent)))
        at_revision = f"@{revision}" if revision else ""
        self.name = f"hf://{repository}{at_revision}/{path}"
        if COMMUNITY_V0_FILES.get(repository) == str(path):
            self.listed_variant = "v0"

    def find_sibling_file(self, name: str) -> Path | None:
        parts: list[str] = []
        for part in (self._directory / name).parts:
            if part == "/" or (part == ".." and not parts):
                return None
            if part == "..":
                parts.pop()
            else:
                parts.append(part)
        return self._repository.download_optional_file("/".join(parts))

    def find_siblings(self, pattern: str) -> list[Path]:
        if self._repository.name != OFFICIAL_REPOSITORY:
            for path in self._match_files(self._directory, pattern):
                self.find_sibling_file(path.name)
        return super().find_siblings(pattern)

    def find_yaml_files(self) -> list[Path]:
        paths = super().find_yaml_files()
        if paths or self._repository.name == OFFICIAL_REPOSITORY:
            return paths
        default_path = self.find_sibling_file("config.yaml")  # the listing may have failed
        return [default_path] if default_path else []

    def _find_weights(self, directory: PurePosixPath) -> PurePosixPath:
        if directory.name in OFFICIAL_FILES:
            return directory / OFFICIAL_FILES[directory.name]
        name = self._repository.name
        files = [path for path in self._repository.list_files() if path.is_relative_to(directory)]
        for preferred in (directory / EXPORTED_WEIGHTS, PurePosixPath(COMMUNITY_V0_FILES.get(name, ""))):
            if preferred in files:
                return preferred
        selected = _select_weights(directory, self._match_files, name)
        if selected:
            return selected
        nested = sorted(path for path in files if path.suffix in WEIGHT_SUFFIXES)
        if nested:
            return _select_format(nested, name)
        with suppress(InputError):  # the listing may have failed, and its error is the one to report
            if self._repository.download_optional_file(str(directory / EXPORTED_WEIGHTS)):
                return directory / EXPORTED_WEIGHTS
        self._repository.check_listing(self._describe_manual_download(directory))
        raise InputError(
            f"hf://{name / directory} has no file that ends in {', '.join(WEIGHT_SUFFIXES)}. "
            f"Check the path at {self._repository.url}."
        )

    def _match_files(self, directory: PurePosixPath, pattern: str) -> list[PurePosixPath]:
        depth = len((directory / pattern).parts)
        files = (path for path in self._repository.list_files() if path.is_relative_to(directory))
        return sorted(path for path in files if len(path.parts) == depth and path.match(pattern))

    def _describe_manual_download(self, directory: PurePosixPath) -> str:
        return (
            f"download the weights and the vocab.txt and configs beside them from {self._repository.url} into a "
            f"directory named {directory.name or 'as you like'}, and pass that directory instead"
        )


def resolve_local_file(source: str | Path) -> Path:
    """Return `source` as a path, or the downloaded copy of `hf://owner/repository[@revision]/path`."""
    match = _HUB_PATH.fullmatch(str(source))
    if not match:
        return Path(source)
    repository = HubRepository(match["repository"], match["revision"])
    return repository.download_file(match["file"], f"download it from {repository.url} and pass its path instead")


def resolve_checkpoint(source: str | Path) -> CheckpointLocation:
    """`source` is a file, a directory, `hf://owner/repository[@revision]/path`, or a published model's name."""
    match = _HUB_PATH.fullmatch(str(source))
    if match:
        is_official_root = match["repository"] == OFFICIAL_REPOSITORY and not match["file"]
        return HubCheckpointLocation(
            match["repository"], match["revision"], DEFAULT_MODEL if is_official_root else match["file"]
        )
    if str(source) in OFFICIAL_FILES and not Path(source).exists():
        return HubCheckpointLocation(OFFICIAL_REPOSITORY, None, str(source))
    return CheckpointLocation(find_checkpoint(Path(source)))


def find_checkpoint(path: Path) -> Path:
    if not path.exists():
        raise InputError(
            f"{path}: there is no such checkpoint.{format_suggestion(str(path), list(OFFICIAL_FILES))} "
            "Pass a run directory, a file, hf://owner/repository/path or a published model's name."
        )
    if not path.is_dir():
        return path
    selected = _select_weights(path, _match_local_files, str(path))
    if selected is None:
        raise InputError(
            f"{path}: this directory has no checkpoints/last.ckpt and no weights. Train until the first save."
        )
    return selected


def _match_local_files(directory: Path, pattern: str) -> list[Path]:
    return sorted(path for path in directory.glob(pattern) if path.is_file())


def _select_weights[AnyPath: (Path, PurePosixPath)](
    directory: AnyPath, match_files: Callable[[AnyPath, str], list[AnyPath]], source: str
) -> AnyPath | None:
    """Select the weights file of a local or remote `directory`. `source` names the directory in errors."""
    for name in (f"checkpoints/{LAST_CHECKPOINT}", LAST_CHECKPOINT, EXPORTED_WEIGHTS, "model_last.pt"):
        if match_files(directory, name):
            return directory / name
    for pattern in ("[!.]*", f"{DEFAULT_MODEL}/[!.]*", *_BUNDLE_PATTERNS):
        files = [file for file in match_files(directory, pattern) if file.suffix in WEIGHT_SUFFIXES]
        if files and pattern.startswith(DEFAULT_MODEL):
            return _select_weights(directory / DEFAULT_MODEL, match_files, source)
        if files:
            return _select_format(files, source)
    return None


def _select_format[AnyPath: (Path, PurePosixPath)](files: list[AnyPath], source: str) -> AnyPath:
    """Select the preferred format of one checkpoint. `files` that differ in more than their suffix are an error."""
    if len({file.with_suffix("") for file in files}) > 1:
        raise InputError(f"{source} holds several checkpoints. Pass one of them:\n{format_list(list(map(str, files)))}")
    return min(files, key=lambda file: WEIGHT_SUFFIXES.index(file.suffix))

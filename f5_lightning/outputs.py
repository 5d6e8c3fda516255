"""Overwrite protection for the outputs of all commands.

A command replaces a file only if it wrote that file itself and nothing has changed it since, or if the user passes
`--overwrite`. It never replaces one of its own inputs.

    outputs = OverwriteGuard("synth", overwrite)
    outputs.check_paths([speech_path], inputs=[reference_path])  # before any work
    ...
    outputs.record_files(speech_path)  # once the file is written

A file that is checked but never recorded, such as an export, always requires `--overwrite` to replace.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from f5_lightning.errors import InputError
from f5_lightning.files import remove_stale_partials, write_lines

OUTPUT_MANIFEST_NAME = ".f5_lightning_outputs"
"""In each output directory, a line of JSON for each file that was written: version, name, command and checksum."""
FORMAT_VERSION = 1
MAX_OUTDATED_LINES = 1000
OutputManifest = dict[str, tuple[str, str]]
"""For each file's name, the command that wrote it and its checksum."""


@dataclass(frozen=True)
class OverwriteGuard:
    command: str
    overwrite: bool = False
    hint: str = "Choose another output, or pass --overwrite."

    def check_paths(self, paths: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
        """Raise unless the command may write all `paths`. None entries, for unset options, are ignored."""
        output_paths = [path for path in paths if path]
        protect_inputs(output_paths, inputs)
        directories = {path.parent for path in output_paths}
        manifests = {directory: _read_output_manifest(directory) for directory in directories}
        existing = [path for path in output_paths if os.path.lexists(path)]
        for path in existing:
            if path.is_dir():
                raise InputError(f"{path} is a directory, so it cannot be written as a file. Choose another output.")
        if not self.overwrite:
            self._reject_paths([path for path in existing if not self._is_replaceable(path, manifests[path.parent])])
        for directory in directories:
            remove_stale_partials(directory)

    def record_files(self, *paths: Path | None) -> None:
        """Record that the command has just written `paths`, so that it may replace them when it runs again."""
        for path in filter(None, paths):
            line = _format_entry(path.name, self.command, _compute_checksum(path))
            # Some mounted buckets do not support appending. The next run then requires --overwrite, which is safe.
            with suppress(OSError), (path.parent / OUTPUT_MANIFEST_NAME).open("a", encoding="ascii") as manifest_file:
                manifest_file.write(f"\n{line}")  # the newline terminates any line that a kill truncated

    def _is_replaceable(self, path: Path, manifest: OutputManifest) -> bool:
        command, checksum = manifest.get(path.name, ("", ""))
        return command == self.command and path.is_file() and checksum == _compute_checksum(path)

    def _reject_paths(self, paths: list[Path]) -> None:
        if paths:
            count_suffix = f", like {len(paths) - 1} more file(s)" if paths[1:] else ""
            raise InputError(f"{paths[0]} exists and would be lost{count_suffix}. {self.hint}")


def protect_inputs(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Reject an output that is also an input or another output, even with `--overwrite`."""
    used_paths = {os.path.realpath(path) for path in set(inputs) if path}
    for path in outputs:
        target = os.path.realpath(path)
        if target in used_paths:
            raise InputError(f"{path} is one of this command's own files. Choose another name for the output.")
        used_paths.add(target)


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _format_entry(name: str, command: str, checksum: str) -> str:
    return json.dumps([FORMAT_VERSION, name, command, checksum])


def _read_output_manifest(directory: Path) -> OutputManifest:
    """Lines that are malformed or have another format version are ignored."""
    path = directory / OUTPUT_MANIFEST_NAME
    if not path.is_file():
        return {}
    lines = path.read_bytes().splitlines()
    manifest: OutputManifest = {}
    for line in lines:
        with suppress(ValueError, TypeError):
            version, name, command, checksum = json.loads(line)
            if version == FORMAT_VERSION:
                manifest[name] = (command, checksum)
    if len(lines) > len(manifest) + MAX_OUTDATED_LINES:
        write_lines(path, (_format_entry(name, *entry) for name, entry in manifest.items()))
    return manifest

"""The pairs of a prompt and a text that are scored, from a list or from the clips of a manifest."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import Protocol

import xxhash

from f5_lightning.audio.io import read_header_seconds
from f5_lightning.errors import InputError, RowErrors
from f5_lightning.evaluation.score_file import Pair
from f5_lightning.synthesis.request_lists import read_list
from f5_lightning.tables import escape_cell

MAX_PROMPT_SECONDS = 8.0
MIN_PROMPT_FRACTION = 0.4
# Reading a clip's duration may open its file, so the number of candidates per prompt is limited.
MAX_PROMPT_CANDIDATES = 20
AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".opus")
MAX_NAME_CHARACTERS = 45  # of up to four bytes each
MANIFEST_HINT = "If this file is a manifest of id, audio and text, pass it as --manifest."
_LIBRISPEECH_ID = re.compile(r"(?P<speaker>\d+)-(?P<chapter>\d+)-\d+")
log = logging.getLogger(__name__)


class LabeledClip(Protocol):
    """A row of a manifest."""

    @property
    def id(self) -> str: ...
    @property
    def audio(self) -> str: ...
    @property
    def text(self) -> str: ...
    @property
    def speaker(self) -> str: ...
    @property
    def language(self) -> str: ...
    @property
    def dataset(self) -> str: ...
    @property
    def source_location(self) -> str: ...


class PromptSelector[AnyClip: LabeledClip]:
    """The choices depend on the clips' ids alone, so they are the same in every run and for any order of rows."""

    def __init__(
        self,
        clips: Iterable[AnyClip],
        get_seconds: Callable[[AnyClip], float],
        max_prompt_seconds: float = MAX_PROMPT_SECONDS,
    ) -> None:
        self._get_seconds = get_seconds
        self._max_prompt_seconds = max_prompt_seconds
        self._by_voice: dict[tuple[str, str, str], list[AnyClip]] = defaultdict(list)
        self._clip_indices: dict[AnyClip, int] = {}
        for clip in sorted(clips, key=_hash_clip_id):
            voice_clips = self._by_voice[_get_voice_key(clip)]
            self._clip_indices[clip] = len(voice_clips)
            voice_clips.append(clip)

    def list_targets(self) -> list[AnyClip]:
        """Return all clips in round-robin order of speakers, so the first few already cover many speakers."""
        rounds = zip_longest(*self._by_voice.values())
        return [clip for clip in chain.from_iterable(rounds) if clip is not None]

    def select_prompt(self, target: AnyClip) -> AnyClip | None:
        """Return a clip of suitable duration with the speaker of `target` and a different text, or None."""
        voice_clips = self._by_voice[_get_voice_key(target)]
        index = self._clip_indices[target]
        following = [
            voice_clips[(index + step) % len(voice_clips)]
            for step in range(1, min(len(voice_clips), MAX_PROMPT_CANDIDATES + 1))
        ]
        others = [clip for clip in following if clip.text != target.text and clip.audio != target.audio]
        return min(others, key=self.compute_duration_penalty, default=None)

    def compute_duration_penalty(self, clip: AnyClip) -> float:
        """By how many seconds `clip` is too short or too long for a prompt."""
        return compute_range_distance(
            self._get_seconds(clip), MIN_PROMPT_FRACTION * self._max_prompt_seconds, self._max_prompt_seconds
        )


def compute_range_distance(seconds: float, min_seconds: float, max_seconds: float) -> float:
    return max(0.0, min_seconds - seconds, seconds - max_seconds)


def _get_voice_key(clip: LabeledClip) -> tuple[str, str, str]:
    return clip.dataset, clip.speaker, clip.language


def _hash_clip_id(clip: LabeledClip) -> int:
    return xxhash.xxh3_64_intdigest(clip.id.encode())


def read_list_pairs(path: Path, audio_root: Path | None, true_audio: Path | None) -> list[Pair]:
    """`true_audio` is a directory of ground truth recordings. The published lists have a default location."""
    try:
        requests = read_list(path, Path(), audio_root)
    except InputError as error:
        raise InputError(f"{error}\n{MANIFEST_HINT}") from error
    get_seconds = cache(read_header_seconds)
    errors = RowErrors()
    pairs = []
    for request in requests:
        if not get_seconds(request.ref_audio):
            errors.add_error(f"{request.source_location}: cannot read the prompt {request.ref_audio}")
        librispeech = _LIBRISPEECH_ID.fullmatch(request.name)
        prompt = request.ref_audio.absolute()
        if true_audio:
            recording = find_audio(true_audio, request.name)
            if recording is None:
                errors.add_error(f"{request.source_location}: {true_audio} has no recording called {request.name}")
        elif librispeech:
            chapter = prompt.parent.parent.parent / librispeech["speaker"] / librispeech["chapter"]
            recording = find_audio(chapter, request.name)
        else:
            recording = find_audio((audio_root or path.parent) / "wavs", request.name)  # as in Seed-TTS
        pair = Pair(
            name=request.name,
            text=request.text,
            prompt_text=request.ref_text,
            prompt_audio=str(prompt),
            true_audio=str(recording.absolute()) if recording else None,
            speaker=librispeech["speaker"] if librispeech else None,
            where=request.source_location,
        )
        pairs.append(pair)
    errors.raise_if_any(f"Prompt paths are relative to the list, or to --audio-root. {MANIFEST_HINT}")
    return pairs


def build_clip_pairs(clips: Iterable[LabeledClip], count: int, manifest: Path) -> list[Pair]:
    """Up to `count` of the clips' texts, each prompted by another clip of its speaker."""
    get_seconds = cache(read_header_seconds)
    selector = PromptSelector(clips, lambda clip: get_seconds(clip.audio) or float("inf"))
    errors = RowErrors()
    pairs: list[Pair] = []
    used_names: set[str] = set()
    skipped_count = 0
    for target in selector.list_targets():
        if len(pairs) == count:
            break
        prompt = selector.select_prompt(target)
        if prompt is None:
            skipped_count += 1
            continue
        unreadable = [clip for clip in (target, prompt) if not get_seconds(clip.audio)]
        if unreadable:
            errors.add_error(f"{unreadable[0].source_location}: cannot read the audio file {unreadable[0].audio}")
        pair = Pair(
            name=reserve_unique_name(target.id, used_names),
            text=target.text,
            prompt_text=prompt.text,
            prompt_audio=prompt.audio,
            true_audio=target.audio,
            speaker="/".join(filter(None, [target.dataset, target.speaker])) if target.speaker else None,
            language=target.language or None,
            dataset=target.dataset or None,
            where=target.source_location,
        )
        pairs.append(pair)
    errors.raise_if_any("Correct or remove them. A relative audio path starts from the manifest's directory.")
    if not pairs:
        raise InputError(
            f"{manifest}: no speaker has two clips with different texts, so no clip has a prompt. "
            "Add more clips of each speaker, or write the pairs yourself and pass them as --list."
        )
    if skipped_count:
        log.info("Leaving out %d clip(s) whose speaker has no other clip to serve as a prompt.", skipped_count)
    if not any(pair.speaker for pair in pairs):
        log.info("%s names no speakers, so all of its clips are taken to be in one voice.", manifest)
    return pairs


def format_pair_list(pairs: Sequence[Pair]) -> list[str]:
    """The lines of a list that `synth --list` and `evaluate --list` read."""
    rows = ([pair.name, pair.prompt_text, pair.prompt_audio, pair.text] for pair in pairs)
    return ["\t".join(map(escape_cell, row)) for row in rows]


def find_audio(directory: Path, name: str) -> Path | None:
    paths = (directory / f"{name}{suffix}" for suffix in AUDIO_SUFFIXES)
    return next((path for path in paths if path.is_file()), None)


def reserve_unique_name(requested_name: str, used_names: set[str]) -> str:
    """Convert `requested_name` to a file name not in `used_names`, ignoring case, and add it to that set."""
    stem = re.sub(r"[^\w.-]+", "_", requested_name)[-MAX_NAME_CHARACTERS:].strip(".-") or "_"
    name = stem
    number = 1
    while name.casefold() in used_names:
        number += 1
        name = f"{stem}_{number}"
    used_names.add(name.casefold())
    return name

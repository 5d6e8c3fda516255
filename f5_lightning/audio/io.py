"""Audio file decoding and encoding."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from f5_lightning.audio.location import Location
from f5_lightning.audio.samples import downmix_channels, validate_samples
from f5_lightning.errors import InputError
from f5_lightning.files import write_atomically

Waveform = NDArray[np.float32]
OUTPUT_FORMATS = {
    ".wav": ("WAV", ""),
    ".flac": ("FLAC", ""),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
    ".opus": ("OGG", "OPUS"),
}
LOSSY_CODECS = ("MPEG_LAYER_III", "OPUS")
LOSSY_RATES = (8000, 12_000, 16_000, 24_000, 48_000)
STREAMED_WAV_BYTES = 0x7FFF_0000  # a program that writes to a pipe declares a placeholder size
OPEN_OPTIONS = {
    # A playlist with an audio extension must not access the network or another file.
    "protocol_whitelist": "file",
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,g722,gsm,matroska,mov,mp3,mpeg,mpegts,"
    "nistsphere,ogg,shn,tta,voc,w64,wav,wv",
    "max_probe_packets": "1",  # probing a WAV for an embedded codec takes longer than computing its mel
}
CODECS_32_BIT = ("pcm_f", "pcm_s32")
BLOCK_SAMPLES = 32_768
MAX_RECORDING_SECONDS = 6 * 3600  # a recording is held in memory
PREROLL_SECONDS = 0.5  # lossy decoders need some frames of warm-up after a seek
FILE_TOLERANCE_SECONDS = 0.1  # for codec padding
SPAN_TOLERANCE_SECONDS = 0.5  # for rounded timestamps


class Recording(NamedTuple):
    samples: NDArray[np.float32]  # [channels, S]
    sample_rate: int
    missing_seconds: float
    """The duration declared by the header or the span, minus the decoded duration."""
    bits: int = 16
    """The bit depth that represents the file's samples exactly."""

    def save(self, path: str | Path) -> None:
        with open_audio_writer(Path(path), self.sample_rate, len(self.samples), self.bits) as write:
            write(np.ascontiguousarray(self.samples.T))

    def to_mono(self, sample_rate: int) -> Waveform:
        return resample_audio(downmix_channels(self.samples), self.sample_rate, sample_rate)


def load_audio(audio: str | Path, sample_rate: int) -> Waveform:
    """Return the audio at a `Location` as mono samples at `sample_rate`."""
    return decode_audio(audio).to_mono(sample_rate)


def decode_audio(audio: str | Path, max_seconds: float = np.inf) -> Recording:
    """Decode the audio at a `Location` with its original rate and channels, from any format that FFmpeg supports."""
    location = Location.from_string(str(audio))
    with _open_audio_stream(location) as (container, stream):
        end = _get_declared_seconds(container, stream, location) if location.end is None else location.end
        expected_seconds = end - location.start
        if expected_seconds > max_seconds:
            raise InputError(
                f"the audio file {audio} lasts {expected_seconds:.0f} s, over the limit of {max_seconds:.0f} s"
            )
        rate = stream.cctx.rate
        blocks = []
        sample_count = 0
        for block in _decode_blocks(container, stream, location):
            blocks.append(block)
            sample_count += block.shape[1]
            if sample_count > (max_seconds + FILE_TOLERANCE_SECONDS) * rate:  # the header declared no duration
                raise InputError(f"the audio file {audio} lasts over the limit of {max_seconds:.0f} s")
        bits = _get_bit_depth(stream)
    if not blocks:
        raise InputError(f"the audio file {audio} holds no sound")
    samples = validate_samples(np.concatenate(blocks, axis=1), f"the audio file {audio}")
    missing_seconds = expected_seconds - samples.shape[1] / rate
    tolerance = FILE_TOLERANCE_SECONDS if location.end is None else SPAN_TOLERANCE_SECONDS
    return Recording(samples, rate, missing_seconds if missing_seconds > tolerance else 0.0, bits)


def read_header_seconds(audio: str | Path) -> float:
    """Return the approximate duration from the header, without decoding, or 0 if the file is unreadable."""
    with suppress(InputError), _open_audio_stream(Location.from_string(str(audio))) as (container, _):
        return (container.duration or 0) / av.time_base
    return 0.0


@contextmanager
def _open_audio_stream(location: Location) -> Iterator[tuple[Any, Any]]:
    try:
        with av.open(_resolve_source(location), options=OPEN_OPTIONS) as container:
            if not container.streams.audio:
                raise InputError(f"the audio file {location} holds no sound")
            yield container, container.streams.audio[0]
    except InputError:
        raise
    except (av.FFmpegError, ValueError, OSError, IndexError) as error:
        raise InputError(f"cannot read the audio file {location}: {getattr(error, 'strerror', error)}") from error


def _get_bit_depth(stream: Any) -> int:
    if stream.cctx.format.bits <= 16:
        return 16
    return 32 if stream.cctx.codec.name.startswith(CODECS_32_BIT) else 24


def _get_declared_seconds(container: Any, stream: Any, location: Location) -> float:
    if container.format.name == "wav" and location.member is None:  # FFmpeg would use the file size
        with Path(location.path).open("rb") as file:
            declared_size = int.from_bytes(file.read(8)[4:], "little")
            size = file.seek(0, io.SEEK_END)
        if size < declared_size < STREAMED_WAV_BYTES and stream.bit_rate:
            return 8 * declared_size / stream.bit_rate
    # Without an encoder's header, which also gives a start time, the duration is estimated from the first bit rate.
    is_estimated = container.format.name in ("mp3", "aac") and not stream.start_time
    return 0.0 if is_estimated else float((stream.duration or 0) * (stream.time_base or 0))


def _resolve_source(location: Location) -> str | io.BytesIO:
    if location.member is None:
        return f"file:{location.path}"
    with Path(location.path).open("rb") as archive:
        archive.seek(location.member[0])
        return io.BytesIO(archive.read(location.member[1]))


def _decode_blocks(container: Any, stream: Any, location: Location) -> Iterator[NDArray[np.float32]]:
    origin = stream.start_time or 0
    first = round(location.start * stream.cctx.rate)
    last = np.inf if location.end is None else round(location.end * stream.cctx.rate)
    position = None if location.start > PREROLL_SECONDS else 0
    if position is None:
        container.seek(origin + int((location.start - PREROLL_SECONDS) / stream.time_base), stream=stream)
    to_float = av.AudioResampler(format="fltp", frame_size=BLOCK_SAMPLES)
    for frame in chain(container.decode(stream), [None]):
        if position is None:
            position = round((frame.pts - origin) * stream.time_base * stream.cctx.rate) if frame else 0
        for converted in to_float.resample(frame):
            start = max(0, first - position)
            stop = int(min(last - position, BLOCK_SAMPLES))
            block: Any = converted.to_ndarray()[:, start:stop]
            if block.size:
                yield block if location.channel is None else block[[location.channel]]
            position += converted.samples
            if position >= last:
                return


def resample_audio(waveform: Waveform, from_rate: int, to_rate: int) -> Waveform:
    return waveform if from_rate == to_rate else soxr.resample(waveform, from_rate, to_rate)


def compute_rms(waveform: Waveform) -> float:
    """The root mean square."""
    return float(np.sqrt(np.mean(np.square(waveform)))) if len(waveform) else 0.0


def check_output_path(path: Path, samples: float = 0) -> None:
    if path.suffix.lower() not in OUTPUT_FORMATS or path.is_dir():
        raise InputError(f"{path}: the output must be a file whose name ends in {', '.join(OUTPUT_FORMATS)}.")
    if path.suffix.lower() == ".wav" and 2 * samples >= 2**32:
        raise InputError(f"{path}: a .wav file cannot hold over 4 GB. Write .flac, .mp3 or .opus.")


@contextmanager
def open_audio_writer(
    path: Path, sample_rate: int, channels: int = 1, bits: int = 16
) -> Iterator[Callable[[NDArray[np.float32]], None]]:
    """Yield a function that appends samples [S] or [S, channels]. The file is written atomically."""
    check_output_path(path)
    container, codec = OUTPUT_FORMATS[path.suffix.lower()]
    codec = codec or ("FLOAT" if bits > 24 and container == "WAV" else f"PCM_{min(bits, 24)}")
    rate = 48_000 if codec in LOSSY_CODECS and sample_rate not in LOSSY_RATES else sample_rate
    if codec == "MPEG_LAYER_III" and channels > 2:
        raise InputError(f"{path}: an MP3 cannot hold {channels} channels. Write .wav or .flac.")
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("wb") as raw,
        soundfile.SoundFile(raw, "w", rate, channels, codec, format=container) as file,
    ):

        def write_samples(samples: NDArray[np.float32]) -> None:
            samples = resample_audio(samples, sample_rate, rate)
            for start in range(0, len(samples), BLOCK_SAMPLES):  # libsndfile's encoders allocate buffers on the stack
                file.write(samples[start : start + BLOCK_SAMPLES])

        yield write_samples


def save_audio(path: Path, waveform: Waveform, sample_rate: int) -> None:
    """A `waveform` that would clip is scaled down to a peak of 1."""
    with open_audio_writer(path, sample_rate) as write:
        write(waveform / np.abs(waveform).max(initial=1.0))

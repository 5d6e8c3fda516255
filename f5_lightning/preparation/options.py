"""The options of `prepare` and `units fit`. tyro parses these dataclasses, and pydantic checks their ranges.

`--help` imports this module, so it must not import torch or pydantic.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Interval
from tyro.conf import Positional, arg

from f5_lightning.data.limits import DEFAULT_MAX_GB, MAX_SECONDS, MIN_SECONDS, SEGMENT_SECONDS
from f5_lightning.flags import BooleanFlag, DirectoryFlag, OptionalFlag

MAX_CLUSTERS = 8192  # beyond it, a unit's character could be SentencePiece's own mark for a space
NonNegativeFloat = Annotated[float, Ge(0)]
PositiveFloat = Annotated[float, Gt(0)]
NonNegativeInt = Annotated[int, Ge(0)]
PositiveInt = Annotated[int, Gt(0)]
SOURCE_HELP = "a directory of audio, a corpus, or a manifest whose text column may be missing"
Source = Annotated[Path, Positional, arg(metavar="SOURCE", help=SOURCE_HELP)]


@dataclass(frozen=True)
class SelectionFlags:
    """Which clips are kept."""

    min_seconds: NonNegativeFloat = MIN_SECONDS
    """the minimum clip duration"""
    max_seconds: PositiveFloat = MAX_SECONDS
    """the maximum clip duration"""
    min_rate: NonNegativeFloat = 0.5
    """the minimum characters per second"""
    max_rate: PositiveFloat = 40.0
    """the maximum characters per second"""
    max_clipped: NonNegativeFloat = 0.01
    """the maximum fraction of samples at full scale"""
    valid_clips: OptionalFlag[NonNegativeInt] = None
    """validation set size (default: the corpus's own split, or else 2% of the clips, at most 200)"""
    listen: bool = True
    """check the transcripts with an aligner trained on this corpus"""
    drop_flagged: BooleanFlag = False
    """also drop flagged rows, except those that you edited"""


@dataclass(frozen=True)
class RecognitionFlags:
    """These need the asr extra."""

    piece_seconds: Annotated[tuple[PositiveFloat, PositiveFloat], arg(metavar="MIN MAX")] = SEGMENT_SECONDS
    """the duration range for segments of a long recording"""
    transcribe: BooleanFlag = False
    """use Whisper to transcribe untranscribed audio and split long rows"""
    check_asr: BooleanFlag = False
    """flag transcripts that differ from Whisper's transcription"""
    asr_model: OptionalFlag[str] = None
    """a Whisper repository or directory (default: large-v3-turbo on a GPU, small on a CPU)"""
    device: OptionalFlag[str] = None
    """default: a GPU if there is one"""


@dataclass(frozen=True)
class FeatureFlags:
    """What is computed for each clip."""

    meta: Annotated[
        OptionalFlag[list[Literal["mel", "linear", "phonemes"]]], arg(metavar="[mel] [linear] [phonemes]")
    ] = None
    """write meta.txt, with these columns"""
    workers: OptionalFlag[PositiveInt] = None
    """processes (default: one for each core)"""
    max_cache_gb: NonNegativeFloat = DEFAULT_MAX_GB
    """clips beyond this are decoded during training"""


@dataclass(frozen=True, kw_only=True)
class FitFlags:
    """Cluster a speech encoder's features into a codebook for each layer."""

    source: Source
    output: DirectoryFlag
    """for the codebooks"""
    encoder: str = "facebook/wav2vec2-xls-r-300m"
    """a wav2vec2, HuBERT or WavLM model"""
    layers: Annotated[OptionalFlag[list[NonNegativeInt]], arg(metavar="INT ...")] = None
    """default: the one at three quarters of the depth"""
    clusters: Annotated[int, Interval(ge=2, le=MAX_CLUSTERS)] = 500
    """the number of units"""
    max_frames: OptionalFlag[PositiveInt] = None
    """the sample size, at 50 frames per second (default: 200 per cluster)"""
    subwords: Annotated[OptionalFlag[PositiveInt], arg(metavar="SIZE")] = None
    """also merge units into this many subwords"""
    keep_repeats: BooleanFlag = False
    """keep consecutive repeats of a unit"""
    seed: Annotated[int, Interval(ge=0, lt=2**32)] = 0
    """seeds the sampling and the clustering"""
    device: OptionalFlag[str] = None
    """default: a GPU if there is one"""

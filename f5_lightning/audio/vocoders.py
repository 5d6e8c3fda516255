"""Vocoders, which convert a log-mel to a waveform."""

import logging
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Protocol

import torch
import yaml
from torch import Tensor, nn
from torch.nn import functional
from torchaudio.functional import griffinlim

from f5_lightning.audio.mel import MAGNITUDE_FLOOR, LogMel
from f5_lightning.audio.mel_settings import MelSettings
from f5_lightning.errors import InputError, import_extra
from f5_lightning.hub import HubRepository
from f5_lightning.settings import read_mapping

PRETRAINED_VOCODERS = {
    "vocos": ("charactr/vocos-mel-24khz", "config.yaml", "pytorch_model.bin"),
    "bigvgan": ("nvidia/bigvgan_v2_24khz_100band_256x", "config.json", "bigvgan_generator.pt"),
}
VOCOS_CLASSES = {
    "feature_extractor": "vocos.feature_extractors.MelSpectrogramFeatures",
    "backbone": "vocos.models.VocosBackbone",
    "head": "vocos.heads.ISTFTHead",
}
BIGVGAN_MEL_KEYS = {
    "fs": "sampling_rate",
    "n_fft": "n_fft",
    "hop_length": "hop_size",
    "win_length": "win_size",
    "n_mels": "num_mels",
}
log = logging.getLogger(__name__)


class Vocoder(Protocol):
    name: str

    def __call__(self, mel: Tensor) -> Tensor:
        """The waveform [S] of a log-mel [T, M]."""


class GriffinLim:
    """Needs no weights. It is intelligible, but sounds metallic."""

    name = "Griffin-Lim"
    ITERATIONS = 32
    INVERSION_ITERATIONS = 10

    def __init__(self, settings: MelSettings) -> None:
        transform = LogMel(settings)
        self.settings = settings
        self.window = transform.window
        self.filters = transform.filters

    def __call__(self, mel: Tensor) -> Tensor:
        settings = self.settings
        samples = (len(mel) - 1) * settings.hop_length
        # The transform cannot reflect a signal shorter than half its window.
        padding_frames = max(0, settings.n_fft // settings.hop_length + 2 - len(mel))
        magnitude = functional.pad(self._estimate_magnitude(mel.cpu()).T, (0, padding_frames))
        # A fixed initial phase makes the result deterministic without using the global generator.
        return griffinlim(
            magnitude,
            self.window,
            settings.n_fft,
            settings.hop_length,
            settings.win_length,
            power=1.0,
            n_iter=self.ITERATIONS,
            momentum=0.99,
            length=None,
            rand_init=False,
        )[:samples]

    def _estimate_magnitude(self, mel: Tensor) -> Tensor:
        """Invert `mel` to a spectrum [T, frequencies] by multiplicative updates of a smooth initial estimate.

        It stays positive, whereas a least-squares inverse rings at steep edges and has to be clipped.
        """
        filter_weights = (self.filters / self.filters.sum(dim=1, keepdim=True).clamp(min=MAGNITUDE_FLOOR)).T
        magnitude = ((mel - self.filters.sum(dim=0).clamp(min=MAGNITUDE_FLOOR).log()) @ filter_weights).exp()
        for _ in range(self.INVERSION_ITERATIONS):
            magnitude = magnitude * (
                (mel.exp() / (magnitude @ self.filters).clamp(min=MAGNITUDE_FLOOR)) @ filter_weights
            )
        return magnitude


class Vocos:
    name = "Vocos"

    def __init__(self, directory: Path, settings: MelSettings, device: torch.device) -> None:
        import vocos  # slow to import, and imports encodec

        config_path, weights_path = (directory / name for name in PRETRAINED_VOCODERS["vocos"][1:])
        with _convert_load_errors("vocos", directory):
            _check_vocos_config(config_path, settings)
            self.network: nn.Module = vocos.Vocos.from_hparams(str(config_path))
            self.network.load_state_dict(torch.load(weights_path, map_location="cpu", weights_only=True))
        self.device = device
        self.decode = self.network.eval().to(device).decode

    def __call__(self, mel: Tensor) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            return self.decode(mel.float().T[None].to(self.device))[0]


def _check_vocos_config(path: Path, settings: MelSettings) -> None:
    config = yaml.safe_load(path.read_bytes())
    # Vocos imports and calls any class named in its config.
    for part, expected in VOCOS_CLASSES.items():
        if config[part]["class_path"] != expected:
            raise InputError(f"{path}: the {part} is {config[part]['class_path']}, but only {expected} is supported.")
    trained = config["feature_extractor"]["init_args"]
    vocoder_settings = MelSettings(
        fs=trained["sample_rate"],
        n_fft=trained["n_fft"],
        hop_length=trained["hop_length"],
        win_length=trained["n_fft"],
        n_mels=trained["n_mels"],
    )
    _check_mel(vocoder_settings, settings, path)


class BigVGAN:
    name = "BigVGAN"

    def __init__(self, directory: Path, settings: MelSettings, device: torch.device) -> None:
        bigvgan = import_extra("bigvgan", "bigvgan")
        environment = import_extra("bigvgan.env", "bigvgan")
        config_path, weights_path = (directory / name for name in PRETRAINED_VOCODERS["bigvgan"][1:])
        config = read_mapping(config_path)
        mel_config = {field_name: config.get(config_key) for field_name, config_key in BIGVGAN_MEL_KEYS.items()}
        _check_mel(MelSettings.from_dict(mel_config | {"kind": "bigvgan"}, str(config_path)), settings, config_path)
        with (
            _convert_load_errors("bigvgan", directory),
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(None),
        ):
            network = bigvgan.BigVGAN(environment.AttrDict(config), use_cuda_kernel=False)
            network.load_state_dict(torch.load(weights_path, map_location="cpu", weights_only=True)["generator"])
            network.remove_weight_norm()
        self.device = device
        self.network = network.eval().to(device)

    def __call__(self, mel: Tensor) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            return self.network(mel.float().T[None].to(self.device))[0, 0]


@contextmanager
def _convert_load_errors(kind: str, directory: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        OSError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        EOFError,
        pickle.PickleError,
        yaml.YAMLError,
    ) as error:
        repository, *files = PRETRAINED_VOCODERS[kind]
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{directory}: cannot load {kind} ({reason}). "
            f"The directory needs {' and '.join(files)}, as in {repository}."
        ) from error


def _check_mel(vocoder_settings: MelSettings, settings: MelSettings, path: Path) -> None:
    if vocoder_settings != settings:
        raise InputError(
            f"{path}: this vocoder expects the mel {vocoder_settings}, but the model produces {settings}. "
            "Use one trained for that mel, or the vocoder griffin-lim."
        )


def _download_vocoder(kind: str) -> Path:
    name, *files = PRETRAINED_VOCODERS[kind]
    repository = HubRepository(name)
    hint = (
        f"download {' and '.join(files)} from {repository.url} into a directory and pass --vocoder DIRECTORY, or pass "
        "--vocoder griffin-lim, which needs no weights"
    )
    paths = [repository.download_file(file, hint) for file in files]
    return paths[0].parent


def load_vocoder(choice: str | Path | None, settings: MelSettings, device: torch.device) -> Vocoder:
    """`choice` is "griffin-lim", a directory, or the pretrained vocoder for `settings.kind` (by name or None).

    "auto" selects the pretrained vocoder, and falls back to Griffin-Lim if it cannot be loaded.
    """
    network = Vocos if settings.kind == "vocos" else BigVGAN
    if choice == "griffin-lim":
        return GriffinLim(settings)
    if choice in (None, settings.kind):
        return network(_download_vocoder(settings.kind), settings, device)
    if choice == "auto":
        try:
            return load_vocoder(None, settings, device)
        except InputError as error:
            log.warning("Using Griffin-Lim, which sounds metallic, in place of %s. %s", network.name, error)
            return GriffinLim(settings)
    if not Path(choice or "").is_dir():
        raise InputError(f"Unknown vocoder '{choice}' for this mel. Pass {settings.kind}, griffin-lim, or a directory.")
    return network(Path(choice or ""), settings, device)

import json

import numpy as np
import pytest
import soundfile
import torch
from support import RATE, generate_tones

from f5_lightning import InputError
from f5_lightning.audio import vocoders
from f5_lightning.audio.io import compute_rms, decode_audio, load_audio, save_audio
from f5_lightning.audio.mel import LogMel
from f5_lightning.audio.mel_settings import MelSettings

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("name", "rate", "subtype"),
    [("a.wav", 8000, "PCM_U8"), ("a.wav", 48_000, "PCM_24"), ("a:b.flac", 44_100, None), ("a.ogg", 22_050, None)],
)
def test_any_rate_and_format_loads_as_the_mean_of_its_channels(tmp_path, name, rate, subtype):
    tone = np.sin(2 * np.pi * 440 * np.arange(rate) / rate)
    soundfile.write(tmp_path / name, np.stack([0.6 * tone, 0.2 * tone], axis=1), rate, subtype)
    waveform = load_audio(tmp_path / name, RATE)
    assert len(waveform) == pytest.approx(RATE, abs=500)  # Vorbis pads its last block
    assert compute_rms(waveform) == pytest.approx(0.4 / 2**0.5, rel=0.03)
    assert np.abs(np.fft.rfft(waveform, RATE)).argmax() == 440


def test_loud_audio_is_scaled_down_instead_of_clipped(tmp_path):
    save_audio(tmp_path / "a.flac", np.array([0.5, -1, 2], np.float32), RATE)
    np.testing.assert_allclose(soundfile.read(tmp_path / "a.flac")[0], [0.25, -0.5, 1], atol=1e-4)


def test_griffin_lim_reconstructs_the_mel():
    transform = LogMel(MelSettings())
    vocoder = vocoders.load_vocoder("griffin-lim", MelSettings(), CPU)
    mel = transform.transform_waveform(torch.from_numpy(generate_tones("abcd", np.random.default_rng(0))))
    assert (transform.transform_waveform(vocoder(mel)).exp() - mel.exp()).norm() / mel.exp().norm() < 0.3
    assert len(vocoder(mel[:2])) == 256


def test_vocos_loads_from_a_directory_and_from_the_hubs_cache(vocos_directory, monkeypatch):
    directory, network = vocos_directory
    repository = directory / "hub" / "models--charactr--vocos-mel-24khz"
    for part in ("refs", "snapshots"):
        (repository / part).mkdir(parents=True)
    (repository / "refs" / "main").write_text("0" * 40)
    (repository / "snapshots" / ("0" * 40)).symlink_to(directory)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(directory / "hub"))
    mel = torch.randn(20, 100)
    for choice in (directory, "vocos", "auto"):
        torch.testing.assert_close(
            vocoders.load_vocoder(choice, MelSettings(), CPU)(mel), network.decode(mel.T[None])[0]
        )


def test_an_incompatible_vocos_is_rejected(vocos_directory):
    directory = vocos_directory[0]
    config = directory / "config.yaml"
    with pytest.raises(InputError, match="expects the mel"):
        vocoders.load_vocoder(directory, MelSettings(fs=16_000), CPU)
    config.write_text(config.read_text().replace("vocos.heads.ISTFTHead", "builtins.print"))
    with pytest.raises(InputError, match=r"the head is builtins\.print"):
        vocoders.load_vocoder(directory, MelSettings(), CPU)


def test_bigvgan_loads_from_a_directory_in_the_published_layout(tmp_path):
    bigvgan = pytest.importorskip("bigvgan")
    environment = pytest.importorskip("bigvgan.env")
    config = {"sampling_rate": RATE, "n_fft": 1024, "hop_size": 256, "win_size": 1024, "num_mels": 100}
    config |= {"upsample_rates": [16, 16], "upsample_kernel_sizes": [32, 32], "upsample_initial_channel": 16}
    config |= {"resblock": "1", "resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 3, 5]]}
    config |= {"activation": "snakebeta", "snake_logscale": True, "use_tanh_at_final": False}
    (tmp_path / "config.json").write_text(json.dumps(config))
    network = bigvgan.BigVGAN(environment.AttrDict(config))
    mel = torch.randn(20, 100)
    torch.save({"generator": network.state_dict()}, tmp_path / "bigvgan_generator.pt")
    vocoder = vocoders.load_vocoder(tmp_path, MelSettings(kind="bigvgan"), CPU)
    torch.testing.assert_close(vocoder(mel), network(mel.T[None])[0, 0])
    with pytest.raises(InputError, match="for this mel"):
        vocoders.load_vocoder("vocos", MelSettings(kind="bigvgan"), CPU)


def test_without_vocos_only_auto_falls_back(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="--vocoder griffin-lim"):
        vocoders.load_vocoder("vocos", MelSettings(), CPU)
    assert vocoders.load_vocoder("auto", MelSettings(), CPU).name == "Griffin-Lim"


def test_a_playlist_opens_no_other_file_and_max_seconds_applies_without_a_duration_header(tmp_path):
    save_audio(tmp_path / "private.mp3", np.random.default_rng(0).normal(0, 0.1, 4 * RATE).astype(np.float32), RATE)
    lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:4", "#EXTINF:4,", f"file://{tmp_path}/private.mp3", "#EXT-X-ENDLIST"]
    (tmp_path / "voice.m3u8").write_text("\n".join(lines))
    with pytest.raises(InputError, match="cannot read"):
        decode_audio(tmp_path / "voice.m3u8")
    (tmp_path / "headless.mp3").write_bytes((tmp_path / "private.mp3").read_bytes()[1000:])
    with pytest.raises(InputError, match="limit of 1 s"):
        decode_audio(tmp_path / "headless.mp3", 1)

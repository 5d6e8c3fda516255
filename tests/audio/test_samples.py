import numpy as np
import pytest
import soundfile
from support import RATE, SPEECH_PATH

from f5_lightning import InputError
from f5_lightning.audio.io import load_audio


@pytest.fixture(scope="module")
def speech():
    return load_audio(f"{SPEECH_PATH}#t=0,2", RATE)


def write_and_load_audio(directory, samples):
    soundfile.write(directory / "a.wav", samples, RATE, subtype="FLOAT")
    return load_audio(directory / "a.wav", RATE)


@pytest.mark.parametrize(
    "transform",
    [lambda x: np.stack([x, -x], axis=1), lambda x: 32768 * x, lambda x: x + 0.2],
    ids=["one channel inverted", "int16 scale", "DC offset"],
)
def test_polarity_scale_and_dc_offset_are_corrected(tmp_path, speech, transform):
    np.testing.assert_allclose(write_and_load_audio(tmp_path, transform(speech)), speech, atol=1e-3)


def test_uncorrelated_channels_keep_their_polarity(tmp_path, speech):
    stereo = np.stack([speech, speech[::-1]], axis=1)
    np.testing.assert_allclose(write_and_load_audio(tmp_path, stereo), stereo.mean(axis=1), atol=1e-6)


@pytest.mark.parametrize(
    ("transform", "cause"),
    [(lambda x: 0 * x + 0.3, "only a constant value of 0.30"), (lambda x: 2.0**31 * x, "where full scale is 1")],
)
def test_invalid_samples_are_rejected_with_the_cause(tmp_path, speech, transform, cause):
    with pytest.raises(InputError, match=cause):
        write_and_load_audio(tmp_path, transform(speech))

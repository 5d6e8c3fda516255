"""The aligner, on synthetic speech with known word boundaries."""

import shutil

import numpy as np
import pytest
import soundfile
import torch
from support import RATE, assert_same_weights, read_checkpoint, read_metrics, run_train

from f5_lightning import Synthesizer, load_model
from f5_lightning.asr.matching import split_written_words
from f5_lightning.model.ctc_aligner import CtcAligner
from f5_lightning.synthesis.forced_alignment import find_word_boundaries

pytestmark = pytest.mark.slow
FORMANTS = {"а": (750, 1250), "е": (500, 1900), "и": (280, 2350), "о": (480, 850), "м": (250, 1100)}
FRICATIVES = {"с": (5500, 7000), "ш": (2800, 3800)}
LETTERS = [*FORMANTS, *FRICATIVES]


def generate_phone(letter, seconds, pitch, formant_scale, random):
    samples = int(seconds * RATE)
    source = np.arange(samples) % int(RATE / pitch) == 0 if letter in FORMANTS else random.normal(size=samples)
    frequencies = np.fft.rfftfreq(samples, 1 / RATE)
    peaks = np.array((FORMANTS | FRICATIVES)[letter]) * formant_scale * random.uniform(0.93, 1.07)
    envelope = sum(1 / (1 + ((frequencies - peak) / (0.12 * peak)) ** 2) for peak in peaks)
    waveform = np.fft.irfft(np.fft.rfft(source) * envelope, samples)
    return waveform / waveform.std() * random.uniform(0.03, 0.1) * np.hanning(samples) ** 0.3


def generate_sentence(random):
    """Return a random speaker's waveform and text, and the start and end seconds of each inter-word interval."""
    pitch = random.uniform(90, 240)
    formant_scale = random.uniform(0.88, 1.12)
    words = ["".join(random.permutation(LETTERS)[: random.integers(2, 6)]) for _ in range(6)]
    segments = [np.zeros(int(random.uniform(0, 0.6) * RATE))]
    boundaries = []
    for word in words:
        seconds_per_letter = random.uniform(0.05, 0.14)
        segments += [
            generate_phone(letter, seconds_per_letter * random.uniform(0.7, 1.3), pitch, formant_scale, random)
            for letter in word
        ]
        start = sum(map(len, segments)) / RATE
        pause = random.choice([0, 0, 0.2, 0.7])
        segments.append(np.zeros(int(pause * RATE)))
        boundaries.append((start, start + pause))
    waveform = np.concatenate(segments)
    return (waveform + random.normal(0, 1e-3, len(waveform))).astype(np.float32), " ".join(words), boundaries[:-1]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("speech")
    random = np.random.default_rng(0)
    rows = []
    for index in range(160):
        waveform, text, _ = generate_sentence(random)
        soundfile.write(directory / f"{index}.wav", waveform, RATE)
        rows.append((f"{index}\t{index}.wav", text))
    (directory / "train.tsv").write_text("".join(f"{clip}\t{text}\n" for clip, text in rows), encoding="utf-8")
    shifted = zip(rows, rows[1:] + rows[:1], strict=True)
    (directory / "wrong.tsv").write_text(
        "".join(f"{row[0]}\t{next_row[1]}\n" for row, next_row in shifted), encoding="utf-8"
    )
    return directory


def train_aligner(manifest, run_dir):
    return run_train(manifest, run_dir, "data.batch_frames=1000", "recipe.aligner_steps=120", "trainer.max_steps=1")


def compute_fraction_within_100_ms(times, boundaries):
    return np.mean([start - 0.1 <= time <= end + 0.1 for time, (start, end) in zip(times, boundaries, strict=True)])


def test_word_boundaries_are_found_despite_pauses_and_variable_speaking_rate(corpus, tmp_path, capsys):
    assert train_aligner(corpus / "train.tsv", tmp_path / "run") == 0
    assert "cannot find the transcripts" not in capsys.readouterr().out
    assert float(read_metrics(tmp_path / "run")[-1]["valid/aligner_error_rate"]) < 0.3
    engine = Synthesizer.from_checkpoint(tmp_path / "run", "griffin-lim").engine
    random = np.random.default_rng(1)
    aligned_times = []
    uniform_times = []
    boundaries = []
    for _ in range(20):
        waveform, text, sentence_boundaries = generate_sentence(random)
        edges = find_word_boundaries(engine, waveform, split_written_words(text), (None, None)) / RATE
        spaces = np.flatnonzero(np.array(list(text)) == " ")
        aligned_times += list(edges[1:-1])
        uniform_times += list(edges[0] + (edges[-1] - edges[0]) * (spaces + 0.5) / len(text))
        boundaries += sentence_boundaries
    assert compute_fraction_within_100_ms(aligned_times, boundaries) >= 0.95
    assert compute_fraction_within_100_ms(uniform_times, boundaries) < 0.7  # the control: uniform durations do not pass


def test_transcripts_of_other_clips_get_a_warning_before_the_first_update(corpus, tmp_path, capsys):
    assert train_aligner(corpus / "wrong.tsv", tmp_path / "run") == 0
    output = capsys.readouterr().out
    assert output.index("cannot find the transcripts") < output.index("step 1")
    assert "The text is not being learnt" in output


@pytest.mark.parametrize("damage", ["none", "corrupt", "no mel store"])
def test_each_clip_is_aligned_once_and_a_damaged_cache_changes_nothing(manifest, tmp_path, monkeypatch, damage):
    overrides = ["trainer.max_steps=24", "checkpoint.every_steps=12"]
    overrides += ["data.max_cache_gb=0"] * (damage == "no mel store")
    calls = []
    align = CtcAligner.align_tokens
    monkeypatch.setattr(CtcAligner, "align_tokens", lambda *arguments: calls.append(1) or align(*arguments))
    assert run_train(manifest, tmp_path / "baseline", *overrides) == 0
    assert len(calls) == 40
    for path in (tmp_path / "mel_cache").glob("durations_*") if damage == "corrupt" else []:
        content = path.read_bytes()
        path.write_bytes(content[:50] + bytes(100) + content[150:-30])
    assert (
        run_train(
            manifest, tmp_path / "resumed", *overrides, f"ckpt_path={tmp_path}/baseline/checkpoints/step_0000012.ckpt"
        )
        == 0
    )
    assert (len(calls) > 40) == (damage == "corrupt")
    assert_same_weights(read_checkpoint(tmp_path / "baseline"), read_checkpoint(tmp_path / "resumed"))


@pytest.mark.parametrize("change", ["none", "damaged file", "recipe.aligner_steps=3"])
def test_a_restart_before_the_first_checkpoint_reuses_the_aligner(turbo_run, manifest, tmp_path, capsys, change):
    run_dir = shutil.copytree(turbo_run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    (aligner_path,) = (run_dir / ".aligners").iterdir()
    if change == "damaged file":
        aligner_path.write_bytes(aligner_path.read_bytes()[:1000])
    overrides = [change] if "=" in change else []
    assert run_train(manifest, run_dir, "trainer.max_steps=4", *overrides) == 0
    assert ("Fitting the aligner" in capsys.readouterr().out) == (change != "none")
    if not overrides:
        assert_same_weights(read_checkpoint(turbo_run), read_checkpoint(run_dir))


def test_lora_fine_tune_fits_the_aligner_to_new_symbols(turbo_run, corpus, tmp_path):
    overrides = [f"init_from={turbo_run}", "finetune=lora", "recipe.aligner_steps=200"]
    assert (
        run_train(corpus / "train.tsv", tmp_path / "run", *overrides, "data.batch_frames=1000", "trainer.max_steps=1")
        == 0
    )
    model = load_model(tmp_path / "run")
    waveform, text, _ = generate_sentence(np.random.default_rng(2))
    mel = model.log_mel.transform_waveform(torch.from_numpy(waveform))
    classes = model.flow.aligner(mel[None], torch.tensor([len(mel)]))[0].argmax(dim=-1)
    decoded_tokens = {model.tokens[class_id - 1] for class_id in classes.tolist() if class_id}
    assert decoded_tokens - {"<space>"} == set(text) - {" "}


@pytest.mark.parametrize("frames", [9, 12, 40], ids=["a frame each", "as fast as units", "as slow as letters"])
def test_the_loss_sums_over_paths_and_any_text_that_fits_is_aligned(frames):
    torch.manual_seed(0)
    aligner = CtcAligner(5, 100).requires_grad_(True)
    mel = torch.randn(1, frames, 100)
    torch.nn.init.normal_(aligner.output.weight, std=0.1)
    ids = torch.tensor([[0, 1, 2, 3, 4, 0, 1, 2, 3]])
    counts = torch.tensor([frames]), torch.tensor([9])
    scores = aligner(mel, counts[0])
    scores = scores if frames == 40 else scores.repeat_interleave(2, dim=1)[:, :frames]
    expected = torch.nn.functional.ctc_loss(scores[0], ids[0] + 1, (scores.shape[1],), (9,), reduction="sum")
    actual = aligner.compute_losses(mel, counts[0], ids, counts[1])[0]
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(loss, aligner.output.weight) for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    durations = aligner.align_tokens(torch.zeros(9, dtype=torch.long), mel[0])  # repeated tokens need no blank
    assert durations.sum() == frames
    assert durations.min() >= 1

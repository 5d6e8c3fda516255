"""The audit's aligner, on a corpus of tones that is just large enough to train it."""

import itertools
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import RATE, generate_tones

from f5_lightning.audio.location import Location
from f5_lightning.cli.main import main
from f5_lightning.data.manifest import read_manifest
from f5_lightning.preparation import report, transcript_check
from f5_lightning.preparation.asr_cache import TranscriptionCache
from f5_lightning.preparation.corpus_aligner import compute_log_likelihood, to_aligner_words

pytestmark = pytest.mark.slow
FAULT_MESSAGES = {
    "swapped": "does not seem to be",
    "added": "'dcba abcd' does not seem to be spoken",
    "missing": "something is said after 'ab dac' that",
    "cut": "so the audio may be cut short",
    "direction": "'(a bad cab)' does not seem to be spoken",
}


def generate_words(rng, count):
    return ["".join(rng.permutation(list("abcd"))[: rng.integers(2, 5)]) for _ in range(count)]


def run_prepare(directory, *flags, manifest="rows.tsv"):
    return main(["prepare", str(directory / manifest), "--output", str(directory / "out"), *flags])


def read_retained_clips(directory):
    return {clip.id: clip for split in ("train", "valid") for clip in read_manifest(directory / f"out/{split}.tsv")}


def read_flagged_lines(directory):
    return {re.search(r"\((\w+); ", line)[1]: line for line in (directory / "out/flagged.txt").read_text().splitlines()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The prepared corpus, and the time in seconds of each word in its long row."""
    directory = tmp_path_factory.mktemp("tones")
    rng = np.random.default_rng(0)
    spoken_texts = {f"good{index}": " ".join(generate_words(rng, 8)) for index in range(130)}
    transcripts = dict(spoken_texts)
    pairs = {
        "swapped": ("abc dab ca bd cdba ad bca", "db cad ba acbd dc bac da"),
        "added": ("ab dac cb bda ca dbc", "ab dac cb dcba abcd bda ca dbc"),
        "missing": ("ab dac cbad bdca ca dbc ad", "ab dac ca dbc ad"),
        "cut": ("ab dac cb bda ca", "ab dac cb bda ca dcb abdc"),
        "direction": ("db cad ba acbd dc", "db cad (a bad cab) ba acbd dc"),
        "aside": ("db cad bad cab ba acbd dc", "db cad (bad cab) ba acbd dc"),
    }
    for name, (spoken, text) in pairs.items():
        spoken_texts[name] = spoken
        transcripts[name] = text
    for name, text in spoken_texts.items():
        soundfile.write(directory / f"{name}.wav", generate_tones(text, rng), RATE)
    words = generate_words(rng, 200)
    waveforms = [generate_tones(word + " " * (6 if index % 10 == 9 else 1), rng) for index, word in enumerate(words)]
    soundfile.write(directory / "long.wav", np.concatenate(waveforms), RATE)
    transcripts["long"] = " ".join(words).upper() + "!"
    (directory / "rows.tsv").write_text("".join(f"{name}\t{name}.wav\t{text}\n" for name, text in transcripts.items()))
    assert run_prepare(directory) == 0
    starts = np.cumsum([0, *map(len, waveforms[:-1])]) / RATE
    return directory, list(zip(transcripts["long"].split(), starts + 0.08, strict=True))


@pytest.fixture
def directory(original, tmp_path, monkeypatch):
    monkeypatch.setattr(
        report, "_encode_audio", lambda clip: ""
    )  # encoding takes most of the time, and has its own test
    return shutil.copytree(original[0], tmp_path / "copy")


def test_each_kind_of_wrong_transcript_is_flagged_and_correct_ones_are_not(original):
    lines = read_flagged_lines(original[0])
    assert set(lines) == set(FAULT_MESSAGES)
    for name, words in FAULT_MESSAGES.items():
        assert words in lines[name]
        path, number = lines[name].split(":")[:2]
        assert Path(path).read_text().splitlines()[int(number) - 1].startswith(f"{name}\t")
    assert "noticed 16 of 16 swapped" in (original[0] / "out/report.html").read_text()


def test_a_long_row_is_split_into_segments_with_matching_words(original):
    directory, timed_words = original
    assert soundfile.info(directory / "long.wav").duration > 70
    segments = [clip for name, clip in sorted(read_retained_clips(directory).items()) if name.startswith("long")]
    assert " ".join(segment.text for segment in segments) == " ".join(word for word, _ in timed_words)
    for segment in segments:
        span = Location.from_string(segment.audio)
        assert span.end - span.start <= 15
        assert segment.text.split() == [word for word, second in timed_words if span.start < second < span.end]


def test_drop_flagged_drops_flagged_rows_except_those_that_the_user_restores(directory, capsys):
    before = read_retained_clips(directory)
    assert run_prepare(directory, "--drop-flagged") == 0
    assert set(before) - set(read_retained_clips(directory)) == set(FAULT_MESSAGES)
    assert "(" not in (directory / "out/flagged.txt").read_text()
    assert not re.search("Computing|Fitting", capsys.readouterr().out)

    suggested_row = re.search(r"<pre>(cut\t.*?)</pre>", (directory / "out/report.html").read_text())[1]
    manifest = directory / "out/train.tsv"
    first, second, *_ = (clip for clip in read_manifest(manifest) if clip.id.startswith("long"))
    rows = [row for row in manifest.read_text().splitlines() if not row.startswith(first.id)]
    manifest.write_text("\n".join([*rows, suggested_row]).replace(second.text, second.text + "?"))
    assert run_prepare(directory, "--drop-flagged") == 0
    assert set(before) - set(read_retained_clips(directory)) == set(FAULT_MESSAGES) - {"cut"} | {first.id}
    assert read_retained_clips(directory)[second.id].text == second.text + "?"


def test_a_corpus_is_reported_as_unchecked_if_the_aligner_fails_validation(directory, capsys, monkeypatch):
    monkeypatch.setattr(transcript_check, "MIN_MINUTES", 1)
    rows = [row.split("\t") for row in (directory / "rows.tsv").read_text().splitlines()]
    shifted = [[*current[:2], following[2]] for current, following in itertools.pairwise(rows[:60])]
    (directory / "shifted.tsv").write_text("".join("\t".join(row) + "\n" for row in [*shifted, rows[-1]]))
    assert run_prepare(directory, manifest="shifted.tsv") == 0
    output = capsys.readouterr().out
    assert "Transcripts were not checked against their audio by the aligner, because it could not learn" in output
    assert "did not cut 1 long row(s)" in output
    assert not read_flagged_lines(directory)


def test_asr_differences_are_flagged_only_if_the_aligner_confirms_them(directory, monkeypatch):
    rows = directory / "rows.tsv"
    reference_texts = {clip.id: clip.text for clip in read_retained_clips(directory).values()}
    wrong = re.sub(r"^\w+", "dcadb", reference_texts["good0"])
    rows.write_text(rows.read_text().replace(reference_texts["good0"], wrong))
    names = {str(clip.audio).rpartition("/")[2]: name for name, clip in read_retained_clips(directory).items()}
    reference_texts["good1"] = f"hello dada {reference_texts['good1']} bcbc"

    def return_true_transcripts(self, audios, language):
        return [reference_texts[names[audio.rpartition("/")[2]]] for audio in audios]

    monkeypatch.setattr(TranscriptionCache, "detect_language", lambda *_: "en")
    monkeypatch.setattr(TranscriptionCache, "transcribe_clips", return_true_transcripts)
    assert run_prepare(directory, "--check-asr") == 0
    assert set(read_flagged_lines(directory)) == {*FAULT_MESSAGES, "good0"}
    assert (
        f"Whisper transcribed '{reference_texts['good0'].split()[0]}' for 'dcadb'"
        in read_flagged_lines(directory)["good0"]
    )


def test_log_likelihood_matches_exhaustive_search():
    scores = np.log(np.random.default_rng(0).dirichlet(np.ones(4), 7)).astype(np.float32)
    ids = np.array([2, 0, 0])
    totals = []
    for starts in itertools.combinations(range(7), 3):
        total = scores[: starts[0], 0].sum()
        for letter, start, end in zip(ids + 1, starts, [*starts[1:], 7], strict=True):
            total += scores[start, letter] + np.logaddexp(*scores[start + 1 : end, [0, letter]].T).sum()
        totals.append(total)
    assert compute_log_likelihood(scores, ids) == pytest.approx(max(totals), abs=1e-4)


@pytest.mark.parametrize(
    ("text", "letters"),
    [
        ("Où est-il ?", "ou estil"),
        ("你好。", "nihao"),
        ("한글", "\u1112\u1161\u11ab\u1100\u1173\u11af"),
        ("山です", "山て\u3099す"),
    ],
)
def test_any_script_is_mapped_to_a_small_alphabet(text, letters):
    assert "".join(word.letters for word in to_aligner_words(text)) == letters

"""Flagging in a corpus that is too small to train the aligner, and the HTML report."""

import re

import numpy as np
import pytest
import soundfile
from support import RATE, find_chromium, import_dependency

from f5_lightning.cli.main import main
from f5_lightning.preparation.asr_cache import TranscriptionCache

SENTENCE = "The ferry leaves the island at seven."


def prepare_and_read_flags(directory, rows, *flags):
    """`rows` are (text, seconds) pairs. Return the `flagged.txt` line of each flagged text, by descending severity."""
    rng = np.random.default_rng(0)
    for index, (_, seconds) in enumerate(rows):
        soundfile.write(directory / f"{index}.wav", rng.normal(0, 0.1, int(seconds * RATE)), RATE)
    (directory / "m.tsv").write_text("".join(f"{index}\t{index}.wav\t{row[0]}\n" for index, row in enumerate(rows)))
    assert main(["prepare", str(directory / "m.tsv"), "--output", str(directory / "out"), *map(str, flags)]) == 0
    lines = (directory / "out/flagged.txt").read_text().splitlines()
    return {rows[int(re.search(r"\((\d+); ", line)[1])][0]: line for line in lines}


def test_markup_is_flagged_but_letters_acronyms_and_short_words_are_not(tmp_path, capsys):
    flagged_texts = [
        "dash [-]",
        "Hold on. (a tone plays)",
        "<beep>",
        "press * to pause",
        "press # to exit",
        "you &amp; me",
    ]
    valid_rows = [("a", 0.8), ("W.", 1.0), ("IAX", 1.6), ("no", 0.9), ("7", 0.9), ("Don't — it's Jo's café!", 1.5)]
    rows = [*[(SENTENCE, 2.5)] * 8, *valid_rows, *((text, 1.2) for text in flagged_texts), ("monkeys scream", 16)]
    assert set(prepare_and_read_flags(tmp_path, rows, "--language", "en")) == {*flagged_texts, "monkeys scream"}
    skip_message = "Transcripts were not checked against their audio by the aligner, because it needs 40 clips"
    assert skip_message in capsys.readouterr().out
    assert skip_message in (tmp_path / "out/report.html").read_text()


def test_declared_tags_and_replaced_symbols_are_not_markup(tmp_path):
    (tmp_path / "text.yaml").write_text("non_linguistic_symbols: ['[laugh]']\nto_replace: {'#': hash}\n")
    rows = [("so [laugh] yes", 1), ("press # now", 1), ("so [sigh] yes", 1)]
    assert list(prepare_and_read_flags(tmp_path, rows, "--text-config", tmp_path / "text.yaml")) == ["so [sigh] yes"]


def test_digits_are_flagged_unless_a_language_is_set(tmp_path):
    rows = [("Take the 12 now.", 1.4), ("jin1 tian1 xia4 yu3", 1.4)]
    (line,) = prepare_and_read_flags(tmp_path, rows).values()
    assert "'12' stays in digits. Pass --language" in line
    assert not prepare_and_read_flags(tmp_path, rows, "--language", "en")


def test_asr_check_alone_flags_a_wrong_word_and_tolerates_a_misrecognized_digit(tmp_path, monkeypatch):
    hypotheses = {
        SENTENCE: "The fairy leaves the island at 7",
        "The ferry leaves the harbour at seven.": SENTENCE,
        "The ferry leaves at seven.": SENTENCE,
        "We go to day.": "We go today!",
        "two": "Too.",
        "eight": "Hey,",
    }
    monkeypatch.setattr(TranscriptionCache, "transcribe_clips", lambda *_: list(hypotheses.values()))
    lines = prepare_and_read_flags(
        tmp_path, [(text, 0.3 + len(text) / 15) for text in hypotheses], "--check-asr", "--language", "en"
    )
    assert [re.search(r"Whisper .*'", line)[0] for line in lines.values()] == [
        "Whisper inserted 'the island'",
        "Whisper transcribed 'island' for 'harbour'",
    ]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The report of a corpus with seven slow clips, a rare symbol and a row that the user deleted."""
    directory = tmp_path_factory.mktemp("report")
    slow = [(f"ferry {'s' * (seconds % 2 + 1)}even", seconds) for seconds in (7, 5, 11, 6, 9, 8, 10)]
    rows = [*[(SENTENCE, 2.5)] * 12, *slow, ("The ferry leaves the islønd.", 2)]
    prepare_and_read_flags(directory, rows)
    manifest = directory / "out/train.tsv"
    manifest.write_text(manifest.read_text().partition("\n")[2])
    prepare_and_read_flags(directory, rows)
    return directory / "out/report.html"


def test_the_report_plays_every_flagged_clip_worst_first_and_names_the_line_to_edit(report):
    page = report.read_text()
    flagged, rare = (page.split(f'id="{name}"')[1].split("<h2")[0] for name in ("flagged", "rare"))
    cards = re.findall(r"<audio .*?Edit <b>(.*?):(\d+)</b><br>(\d+) &middot; (\S+\.wav)", flagged)
    assert [soundfile.info(audio).duration for *_, audio in cards] == [11, 10, 9, 8, 7, 6, 5]
    for path, number, name, _ in cards:
        assert (report.parent / path).read_text().splitlines()[int(number) - 1].startswith(f"{name}\t")
    assert "--drop-flagged" in flagged
    assert "islønd" in rare
    assert "<audio" in rare
    assert "You removed 1 clip(s)" in page
    assert "bad row" not in page.lower()
    counts = re.findall(r"<td>(\d+)<td>", page.split("<h3>Seconds")[1].split("</table>")[0])
    assert sum(map(int, counts)) == 19


def test_the_report_fits_a_phone_and_has_a_dark_style(report):
    playwright = import_dependency("playwright.sync_api")
    chromium = find_chromium()
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        page = browser.new_page(viewport={"width": 390, "height": 800}, is_mobile=True, color_scheme="dark")
        page.goto(report.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert max(map(int, re.findall(r"\d+", background))) < 50
        assert page.evaluate("document.querySelector('audio').duration") == pytest.approx(11, abs=0.3)


def test_problem_kind_does_not_depend_on_words_in_the_message(tmp_path, capsys):
    soundfile.write(tmp_path / "0.wav", np.random.default_rng(0).normal(0, 0.1, 3 * RATE), RATE)
    rows = ["id\taudio\ttext\tstart\tend", f"a\t0.wav\t{SENTENCE}\t0\t3", f"b\t0.wav\t{SENTENCE}\tWhisper\t3"]
    (tmp_path / "m.tsv").write_text("\n".join(rows))
    assert main(["prepare", str(tmp_path / "m.tsv"), "--output", str(tmp_path / "out")]) == 0
    assert "bad row: 1 clip(s)" in capsys.readouterr().out

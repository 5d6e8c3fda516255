"""Books and chat replies, from the file to the preview and the chapter marks."""

import time
import zipfile
from unittest.mock import patch

import av
import numpy as np
import pytest
import torch
from support import RATE, create_random_synthesizer, read_checkpoint, read_first_clip, run_train

from f5_lightning import InputError
from f5_lightning.audio.io import load_audio
from f5_lightning.cli.main import main
from f5_lightning.synthesis.script import parse_script
from f5_lightning.text.documents.epub import read_epub

pytestmark = pytest.mark.slow
BOOK = """\
The Project Gutenberg eBook of Tides
*** START OF THE PROJECT GUTENBERG EBOOK TIDES ***

CHAPTER I. The Ferry
It left at _seven_,[1] or
so they siad [sic].

[Illustration: The ferry,

at dawn.]

       *       *       *       *       *

    An indented letter.² It holds \\[2].

II.

Chapter 3 was the best, and
he knew it.

*** END OF THE PROJECT GUTENBERG EBOOK TIDES ***
The licence.
"""
CHAT = """\
## Two **steps**
1. Open [the page](https://example.org/a_b) and run `make all`.[^1]
2. Check that 2*3*4 is <b>big</b> &amp; even.
   - [x] Done ![a tick](tick.png)

```sh
make all
```

| Name | Age |
|---|---|
| Ann | 7 |

> Be well.

[^1]: A note.
"""


def parse_passages(text, voices=("",), **options):
    return [
        (passage.pause_seconds, passage.starts_chapter, passage.raw_text.strip())
        for passage in parse_script(text, voices, **options)
    ]


@pytest.mark.parametrize("voices", [[""], ["", "ann"]])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_plain_book(voices, ending):
    assert parse_passages(BOOK.replace("\n", ending), voices) == [
        (0, True, "CHAPTER I. The Ferry"),
        (1, False, "It left at seven, or so they siad [sic]."),
        (1.5, False, "An indented letter. It holds [2]."),
        (2, True, "2."),
        (1, False, "Chapter 3 was the best, and he knew it."),
    ]


@pytest.mark.parametrize("text", [CHAT, f"\ufeff{CHAT}".replace(" ", "\u00a0"), f"\x1b[32m{CHAT}\x1b[0m"])
def test_a_chat_reply(text):
    assert parse_passages(text) == [
        (0, True, "Two steps"),
        (1, False, "1. Open the page and run make all."),
        (0.3, False, "2. Check that 2*3*4 is big & even."),
        (0.3, False, "Done"),
        (0.3, False, "Name, Age"),
        (0.3, False, "Ann, 7"),
        (0.6, False, "Be well."),
    ]


@pytest.mark.parametrize("text", ["```\nOne.\n\nTwo.", "One.\n\n~~~\n\nTwo.", "One.\n---\nTwo.", "[x y]: One.\n\nTwo."])
def test_text_that_resembles_markup_loses_no_words(text):
    assert [words[-4:] for _, _, words in parse_passages(text)] == ["One.", "Two."]


@pytest.mark.parametrize(("voices", "text"), [(["a", "b"], "[a] Hi.\n[c] Ho."), (["1", "2"], "[1] Hi. [3] Ho.")])
def test_a_mistyped_voice_is_not_parsed_as_a_note(voices, text):
    with pytest.raises(InputError, match="there is no voice"):
        parse_passages(text, voices)


def test_markup_can_be_turned_off():
    assert parse_passages("# *a* [1] [pause 2] b", markup=False) == [(0, False, "# *a* [1]"), (2, False, "b")]


def write_epub(path, **overrides):
    page = '<?xml version="1.0"?><html xmlns:epub="e"><head><title>Tides</title></head><body>{}</body></html>'.format
    files = {
        "META-INF/container.xml": '<container><rootfile full-path="book/content.opf"/></container>',
        "book/content.opf": """<package xmlns="http://www.idpf.org/2007/opf"><manifest>
            <item id="b" href="a%20b.xhtml" media-type="application/xhtml+xml"/>
            <item id="a" href="z.xhtml" media-type="application/xhtml+xml"/>
            <item id="n" href="nav.xhtml" media-type="application/xhtml+xml" properties="nav"/>
            </manifest><spine><itemref idref="n"/><itemref idref="a"/><itemref idref="b"/></spine></package>""",
        "book/nav.xhtml": page('<nav><a href="z.xhtml">One</a><a href="a%20b.xhtml#top">The Return</a></nav>'),
        "book/z.xhtml": page(
            '<h3>The <i>Ferry</i></h3><p><span>I</span>t left.<a href="#n"><sup>1</sup></a> 2 * 3&#160;men<br/>sat.</p>'
            '<hr/><p>- Late.<sup>2</sup></p><aside epub:type="footnote" id="n"><p>A note.</p></aside>'
        ),
        "book/a b.xhtml": page("<div>It came back.</div>"),
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (files | overrides).items():
            archive.writestr(name, content)
    return path


def test_an_epub_is_read_in_the_order_of_its_spine(tmp_path):
    assert parse_passages(read_epub(write_epub(tmp_path / "a.epub"))) == [
        (0, True, "The Ferry"),
        (1, False, "It left. 2 * 3 men sat."),
        (1.5, False, "- Late."),
        (2, True, "The Return"),
        (1, False, "It came back."),
    ]


def test_an_encrypted_or_corrupt_epub_is_rejected(tmp_path):
    encryption_files = {"META-INF/encryption.xml": '<encryption><CipherReference URI="book/z.xhtml"/></encryption>'}
    with pytest.raises(InputError, match="DRM"):
        read_epub(write_epub(tmp_path / "a.epub", **encryption_files))
    with pytest.raises(InputError, match="invalid or truncated EPUB"):
        read_epub(write_epub(tmp_path / "a.epub", **{"book/content.opf": "<package"}))


@pytest.mark.parametrize("suffix", [".mp3", ".opus", ".flac"])
def test_chapter_marks_are_where_their_titles_are_spoken(manifest, tmp_path, suffix):
    synthesizer = create_random_synthesizer(False)
    text = "# One\nabcd dcba.\n\n# It’s two\ndcba."
    path = tmp_path / f"a{suffix}"
    synthesizer.write(text, path, *read_first_clip(manifest), steps=1)
    speech = synthesizer.synthesize(text, *read_first_clip(manifest), steps=1)
    with av.open(path) as file:
        chapters = [
            (float(chapter["start"] * chapter["time_base"]), chapter["metadata"]["title"])
            for chapter in file.chapters()
        ]
    assert chapters == [(0, "One"), (pytest.approx(speech.captions[2][0], abs=0.001), "It’s two")]
    waveform = load_audio(path, RATE)
    assert len(waveform) == pytest.approx(len(speech.waveform), abs=RATE / 20)
    assert np.corrcoef(waveform[:RATE], speech.waveform[:RATE])[0, 1] > 0.8


def test_a_dry_run_prints_the_chunks_that_are_synthesized(turbo_run, manifest, tmp_path, capsys):
    audio, text = read_first_clip(manifest)
    (tmp_path / "voices.tsv").write_text(f"ann\t{audio}\t{text}\n")
    (tmp_path / "a.md").write_text("# Bad Cab\n\n“Dad”—Mr.[1] [pause 2.5] [ann] **Add** 🎉\n\n* * *\n\nDab!", "utf-8")
    flags = ["--voices", tmp_path / "voices.tsv", "--text-file", tmp_path / "a.md", "--output", tmp_path / "a.wav"]
    flags += [
        "--checkpoint",
        turbo_run,
        "--ref-audio",
        audio,
        "--ref-text",
        f"“{text.title()}.”",
        "--replace",
        "Mr.",
        "Abba",
    ]
    assert main(["synth", *map(str, flags), "--dry-run"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "[chapter]",
        "[default] bad cab",
        "[pause 1]",
        "[default] dad abba",
        "[pause 2.5]",
        "[ann] add",
        "[pause 1.5]",
        "[ann] dab",
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.md", "voices.tsv"]
    assert main(["synth", *map(str, flags), "--vocoder", "griffin-lim", "--steps", "1"]) == 0
    assert len(list((tmp_path / "a.chunks").iterdir())) == 4


def test_all_unknown_symbols_are_reported_in_one_error(turbo_run, capsys):
    assert main(["synth", "--checkpoint", str(turbo_run), "--dry-run", "--text", "ab\n\nжa\nab\n\nbñ"]) == 2
    message = capsys.readouterr().err
    assert "lines 3, 6: " in message
    assert "ж" in message
    assert "ñ" in message


@pytest.mark.parametrize("unit", [".", ". ", "1", "1,", "1-", "[", "*a ", "a.", '"a. ', "I ", "\n"])
def test_preview_time_is_linear_in_the_length_of_repetitive_text(unit):
    synthesizer = create_random_synthesizer(False, language="en")

    def time_preview(count):
        start = time.process_time()
        assert list(synthesizer.preview(f"Go {unit * count} on."))
        return time.process_time() - start

    assert time_preview(10_000) < 30 * max(time_preview(1000), 0.02)


def test_a_released_run_resumes_with_its_original_readings_version(manifest, tmp_path, capsys):
    rows = [line.split("\t") for line in manifest.read_text().splitlines()]
    corpus = tmp_path / "m.tsv"
    corpus.write_text("".join(f"{name}\t{manifest.parent / audio}\t{text} $1\n" for name, audio, text, _ in rows))
    version_1 = ["text.language=en", "text.readings=1"]
    assert run_train(corpus, tmp_path / "new", *version_1, "trainer.max_steps=1") == 2
    assert "text.readings=1 applies only to checkpoints" in capsys.readouterr().err
    with patch("f5_lightning.training.datamodule.check_readings_version"):
        for name, steps in (("whole", 2), ("stopped", 1)):
            assert run_train(corpus, tmp_path / name, *version_1, f"trainer.max_steps={steps}") == 0
    saved = read_checkpoint(tmp_path / "stopped")
    del saved["model_spec"]["text"]["config"]["readings"]
    torch.save(saved, tmp_path / "released.ckpt")
    resume_overrides = [f"ckpt_path={tmp_path / 'released.ckpt'}", "trainer.max_steps=2"]
    assert run_train(corpus, tmp_path / "resumed", "text.language=en", *resume_overrides) == 0
    uninterrupted, resumed = (read_checkpoint(tmp_path / name)["model_spec"] for name in ("whole", "resumed"))
    assert resumed["text"] == uninterrupted["text"]
    assert "U" in resumed["tokens"]

import pytest

from f5_lightning import InputError
from f5_lightning.data.manifest import read_manifest

CLEAN_MANIFEST = 'a\twavs/a.wav\t"Well, she said\t7\nb\twavs/b.wav\tŻółw.\t8\nc\twavs/c.wav\t"No."\t7\n'
MANIFEST_VARIANTS = {
    "BOM and CRLF": "\ufeff" + CLEAN_MANIFEST.replace("\n", "\r\n"),
    "CR": CLEAN_MANIFEST.replace("\n", "\r"),
    "empty rows": "\n\t\t\t\n" + CLEAN_MANIFEST.replace("\n", "\n \n"),
    "no final newline": CLEAN_MANIFEST.strip(),
    "empty columns": CLEAN_MANIFEST.replace("\n", "\t\t\n"),
    "spaces round cells": CLEAN_MANIFEST.replace("\t", " \t "),
    "header": "Utt_ID\tWAV path\tText\tspeaker_id\n" + CLEAN_MANIFEST,
    "header in another order": 'text\tnotes\tspeaker\tid\tpath\n"Well, she said\tx\t7\ta\twavs/a.wav\n'
    'Żółw.\t\t8\tb\twavs/b.wav\n"No."\t\t7\tc\twavs/c.wav\n',
    "title": "My corpus, second take\n\n" + CLEAN_MANIFEST,
    "title and header": "My corpus\t\t\t\nid\taudio\ttext\tspeaker\n" + CLEAN_MANIFEST,
    "commas": 'a,wavs/a.wav,"""Well, she said",7\nb,wavs/b.wav,Żółw.,8\nc,wavs/c.wav,"""No.""",7\n',
    "semicolons": 'sep=;\na;wavs/a.wav;"""Well, she said";7\nb;wavs/b.wav;Żółw.;8\nc;wavs/c.wav;"""No.""";7\n',
    "bars": CLEAN_MANIFEST.replace("\t", "|"),
    "spreadsheet quoting": CLEAN_MANIFEST.replace('"Well, she said', '"""Well, she said"').replace(
        '"No."', '"""No."""'
    ),
}


@pytest.mark.parametrize("content", [CLEAN_MANIFEST, *MANIFEST_VARIANTS.values()], ids=["clean", *MANIFEST_VARIANTS])
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "m.tsv").write_bytes(content.encode())
    assert [clip[:4] for clip in read_manifest(tmp_path / "m.tsv")] == [
        ("a", f"{tmp_path}/wavs/a.wav", '"Well, she said', "7"),
        ("b", f"{tmp_path}/wavs/b.wav", "Żółw.", "8"),
        ("c", f"{tmp_path}/wavs/c.wav", '"No."', "7"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\ta.wav\tHi\nb|b.wav|Hi\n", r"m.tsv:2: expected the columns id, audio, text, but found 1"),
        (b"z z.wav Hi\na\ta.wav\tHi\n", r"m.tsv:1: expected the columns"),
        (b"a,a.wav,Well, she said\nb,b.wav,No, sir\n", r"m.tsv:1: cannot tell the commas between columns"),
        ("a,a.wav,你好,世界\nb,b.wav,你好\n".encode(), r"m.tsv:2: cannot tell the commas between columns"),
        (b"id;audio;text\na;a.wav;Well; no\n", r"m.tsv:2: found 4 columns.*Put quotes"),
        (b"a\ta.wav\tHi\t0\ten\tbooks\textra\n", r"m.tsv:1: found 7 columns"),
        (b"a\ta.wav\tHi\nb\tb.wav\tHi\tyou there\n", r"m.tsv:2: .*tab inside the text"),
        (b"a\ta.wav\tHi\tann\nb\tb.wav\tHi\tyou\tbob\n", r"m.tsv:2: .*tab inside the text"),
        (b'a\ta.wav\t"Hi,\nyou."\n', r"m.tsv:2: a quoted text runs over two lines"),
        (b"a\ta.wav\t \n", r"m.tsv:1: the text column is empty"),
        (b"id\taudio\ttext\tstart\tend\na\ta.wav\tHi\t1,5\t3,250\n", r"m.tsv:2: the span '1,5' to '3,250'"),
        (b"id\taudio\tspeaker\na\ta.wav\tann\n", r"m.tsv:1: this header has no column 'text'"),
        (b"a.wav\tHi\tann\n", r"m.tsv:1: the audio is in column 1"),
        ("a\ta.wav\tHi\nb\tb.wav\tCafé\n".encode("cp1252"), r"m.tsv:2: .*not UTF-8"),
        ("a\ta.wav\tHi\n".encode("utf-16"), r"m.tsv:1: .*not UTF-8"),
        (b"id\taudio\ttext\n\n", "has no rows"),
    ],
)
def test_an_invalid_manifest_is_rejected_with_its_line_number(tmp_path, content, message):
    (tmp_path / "m.tsv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(read_manifest(tmp_path / "m.tsv"))

"""A small corpus in each layout. Every clip is a tone with a distinct pitch, which identifies its audio."""

import csv
import gzip
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import av
import numpy as np
import pytest
import soundfile
from support import RATE

from f5_lightning import InputError
from f5_lightning.audio.io import load_audio
from f5_lightning.cli.main import main
from f5_lightning.corpora.detect import import_corpus
from f5_lightning.corpora.kaldi import parse_decode_command
from f5_lightning.data.manifest import read_manifest

TEXTS = {400: '"Well, she said', 800: "Żółw; no.", 1200: "It is two."}
CLIPS = [(f"c{index}", pitch, text) for index, (pitch, text) in enumerate(TEXTS.items())]


def generate_tone(pitch):
    return 0.3 * np.sin(2 * np.pi * pitch * np.arange(RATE) / RATE)


def write_file(path, content):
    """Write `content`: a string as text, or one or more pitches as consecutive tones."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    else:
        soundfile.write(path, np.concatenate([generate_tone(pitch) for pitch in np.atleast_1d(content)]), RATE)
    return path


def write_indexed_corpus(root, index, row, audio="wavs/{id}.wav", header=""):
    for name, pitch, _ in CLIPS:
        write_file(root / audio.format(id=name), pitch)
    write_file(
        root / index, header + "".join(row.format(id=name, text=text, root=root) + "\n" for name, _, text in CLIPS)
    )


def write_libritts(root):
    chapter = root / "train-clean-100/19/198"
    for name, pitch, text in CLIPS:
        write_file(chapter / f"19_198_{name}.wav", pitch)
        write_file(chapter / f"._19_198_{name}.wav", "litter")
        write_file(chapter / f"19_198_{name}.original.txt", "2")
        if name != "c2":
            write_file(chapter / f"19_198_{name}.normalized.txt", text)
    write_file(chapter / "19_198.trans.tsv", "".join(f"19_198_{name}\t2\t{text}\n" for name, _, text in CLIPS))
    write_file(root / "SPEAKERS.txt", "; a comment")


def write_vctk(root):
    for name, pitch, text in CLIPS:
        write_file(root / f"wav48_silence_trimmed/p225/p225_{name}_mic1.flac", pitch)
        write_file(root / f"wav48_silence_trimmed/p225/p225_{name}_mic2.flac", 50)
        write_file(root / f"txt/p225/p225_{name}.txt", f"{text}\n")


def write_common_voice(root):
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tdown_votes\tlocale\n"
    write_indexed_corpus(
        root / "cv/pl", "validated.tsv", "abc\t{id}.mp3\t7\t{text}\t2\t0\tpl", "clips/{id}.mp3", header
    )
    write_file(root / "cv/pl/test.tsv", f"{header}abc\tc1.mp3\t7\tx\t2\t0\tpl\n")
    write_file(root / "cv/pl/invalidated.tsv", f"{header}abc\tbad.mp3\t7\tx\t0\t2\tpl\n")


def write_emilia_directories(root):
    rows = []
    for name, pitch, text in CLIPS:
        wav = f"EN_B00000/EN_B00000_S00000/mp3/{name}.mp3"
        write_file(root / "EN" / wav, pitch)
        rows.append({"id": name, "wav": wav, "text": f" {text}", "speaker": "S0", "language": "en", "dnsmos": 3.1})
    write_file(root / "EN/EN_B00000.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))


def write_emilia_tar(root):
    (root / "EN").mkdir(parents=True)
    with tarfile.open(root / "EN/EN-B000000.tar", "w") as archive:
        for name, pitch, text in CLIPS:
            audio = io.BytesIO()
            soundfile.write(audio, generate_tone(pitch), RATE, format="mp3")
            metadata = {"_id": name, "text": text, "speaker": "S0", "language": "en", "dnsmos": 3.1}
            for suffix, content in {"json": json.dumps(metadata).encode(), "mp3": audio.getvalue()}.items():
                member = tarfile.TarInfo(f"{name}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def write_emilia_unpacked(root):
    write_emilia_tar(root)
    with tarfile.open(root / "EN/EN-B000000.tar") as archive:
        archive.extractall(root / "EN", filter="data")
    (root / "EN/EN-B000000.tar").unlink()


def write_kaldi(root):
    write_file(root / "audio/long.flac", list(TEXTS))
    write_file(root / "data/train/wav.scp", "rec audio/long.flac\n")
    write_file(root / "data/train/segments", "c0 rec 0 1\nc1 rec 1.0 2.0\nc2 rec 2 -1\n")
    write_file(root / "data/train/utt2spk", "c0 ann\nc1 ann\nc2 ann\n")
    write_file(root / "data/train/text", "".join(f"{name} {text}\n" for name, _, text in CLIPS))


def write_span_manifest(root, header, row):
    write_file(root / "long.wav", list(TEXTS))
    rows = (row.format(id=name, text=text, start=start, end=start + 1) for start, (name, _, text) in enumerate(CLIPS))
    write_file(root / "list.tsv", header + "\n".join(rows))


def write_audiofolder(root, suffix="csv", text_column="transcription", **dialect):
    rows = [{"file_name": f"{name}.wav", text_column: text} for name, _, text in CLIPS]
    for name, pitch, _ in CLIPS:
        write_file(root / f"train/{name}.wav", pitch)
    path = root / f"train/metadata.{suffix}"
    if suffix == "parquet":
        parquet = pytest.importorskip("pyarrow.parquet")
        arrow = pytest.importorskip("pyarrow")
        parquet.write_table(arrow.Table.from_pylist(rows), path)
    elif suffix == "jsonl":
        write_file(path, "".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.DictWriter(file, rows[0], **dialect)
            writer.writeheader()
            writer.writerows(rows)


def write_upstream_dataset(root):
    arrow = pytest.importorskip("pyarrow")
    rows = [
        {"audio_path": str(write_file(root / f"{name}.wav", pitch)), "text": list(text)} for name, pitch, text in CLIPS
    ]
    table = arrow.Table.from_pylist(rows)
    with arrow.ipc.new_stream(root / "raw.arrow", table.schema) as writer:
        writer.write_table(table)


def write_lhotse_cuts(root):
    lhotse = pytest.importorskip("lhotse")
    root.mkdir(exist_ok=True)
    speech = np.concatenate([generate_tone(pitch) for pitch in (50, *TEXTS)])
    soundfile.write(root / "call.wav", np.stack([np.tile(2 * generate_tone(3000), 4), speech], axis=1), RATE)
    supervisions = [
        lhotse.SupervisionSegment(name, "call", start, 1, 1, "raw", "English", "ann", custom={"normalized_text": text})
        for start, (name, _, text) in enumerate(CLIPS)
    ]
    cut = lhotse.MonoCut("cut", 1, 3, 1, supervisions, recording=lhotse.Recording.from_file(root / "call.wav"))
    lhotse.CutSet([cut]).to_file(root / "cuts_train.jsonl.gz")


def write_lhotse_supervisions(root):
    lhotse = pytest.importorskip("lhotse")
    recording = lhotse.Recording.from_file(write_file(root / "talk.flac", list(TEXTS)))
    supervisions = [
        lhotse.SupervisionSegment(name, "talk", start, 1, text=text, language="English", speaker="ann")
        for start, (name, _, text) in enumerate(CLIPS)
    ]
    lhotse.RecordingSet([recording]).to_file(root / "talks_recordings_train.jsonl.gz")
    lhotse.SupervisionSet(supervisions).to_file(root / "talks_supervisions_train.jsonl.gz")


def write_lhotse_resampled(root):
    lhotse = pytest.importorskip("lhotse")
    write_lhotse_supervisions(root)
    manifests = [lhotse.load_manifest(path) for path in sorted(root.glob("*.gz"))]
    lhotse.CutSet.from_manifests(*manifests).resample(22_050).to_file(root / "cuts.jsonl.gz")


def write_kaldi_commands(root):
    write_indexed_corpus(root, "text", "{id} {text}", "my wavs/{id}.flac")
    rows = [
        'c0 flac -c -d -s "my wavs/c0.flac" |',
        "c1 /usr/bin/sox 'my wavs/c1.flac' -t wav -r 16000 - |",
        r"c2 ffmpeg -i my\ wavs/c2.flac -f wav -ar 16000 -ab 16 -ac 1 - |",
    ]
    write_file(root / "wav.scp", "\n".join(rows))


def write_festvox(root):
    for name, pitch, _ in CLIPS:
        write_file(root / f"cmu_us_slt/wav/{name}.wav", pitch)
        write_file(root / f"cmu_us_slt/lab/{name}.lab", "#\n0.34 125 pau\n")
    rows = [f"( {name} {json.dumps(text, ensure_ascii=False)} )\n" for name, _, text in CLIPS]
    write_file(root / "cmu_us_slt/etc/txt.done.data", "".join(rows))


def write_spontaneous_speech(root):
    header = "client_id\taudio_id\taudio_file\tprompt\ttranscription\tlanguage\tsplit\n"
    write_indexed_corpus(
        root, "ss-corpus-fy-NL.tsv", "abc\t1\t{id}.mp3\tWhy?\t{text}\tFrisian\ttrain", "audios/{id}.mp3", header
    )
    write_file(root / "audios/reported.mp3", 50)
    write_file(
        root / "ss-reported-audios-fy-NL.tsv", "client_id\taudio_id\taudio_file\tprompt\nabc\t2\treported.mp3\tWhy?\n"
    )


def write_asterisk(root):
    write_indexed_corpus(
        root, "list", "digits/{id}: {text}", "en/digits/{id}.wav", "; Core Asterisk Sounds in English\n\n"
    )
    (root / "core-sounds-en.txt.gz").write_bytes(gzip.compress((root / "list").read_bytes()))
    (root / "list").unlink()
    write_file(root / "CREDITS.txt", "Recorded by: Allison Smith\n")


def write_spreadsheet(root, separator, columns):
    write_indexed_corpus(root, "metadata.csv", "")
    with (root / "metadata.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [[cell.format(id=name, text=text, pitch=pitch) for cell in columns] for name, pitch, text in CLIPS]
        csv.writer(file, delimiter=separator).writerows(rows)


def write_semicolon_manifest(root, name, columns):
    write_spreadsheet(root, ";", columns)
    (root / "metadata.csv").rename(root / name)


def write_shards(root, name="data/train-00000-of-00001.parquet", columns=None):
    """As the `datasets` library writes them, with FLEURS's columns."""
    arrow = pytest.importorskip("pyarrow")
    rows = []
    for _, pitch, text in CLIPS:
        audio = io.BytesIO()
        soundfile.write(audio, generate_tone(pitch), RATE, format="flac")
        stored = {"bytes": audio.getvalue(), "path": None}
        texts = {"transcription": text.lower(), "raw_transcription": text}
        fleurs = {"id": 7, **texts, "speaker_id": 19, "language": "Polish"}
        rows.append({"audio": stored, **(fleurs if columns is None else columns)})
    table = arrow.Table.from_pylist(rows)
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".parquet"):
        pytest.importorskip("pyarrow.parquet").write_table(table, root / name, row_group_size=2)
    else:
        with arrow.ipc.new_stream(root / name, table.schema) as writer:
            writer.write_table(table)


def write_sidecar_transcripts(root):
    for name, pitch, text in CLIPS:
        write_file(root / f"ann/{name}.WAV", pitch)
        write_file(root / f"ann/{name}.txt", f"\ufeff{text}")


BOOK_DIRECTORY = "de_DE/by_book/female/eva/grune_haus"
LAYOUTS = {
    "ours": (
        lambda root: write_indexed_corpus(root, "all.tsv", "{id}\twavs/{id}.wav\t{text}\tann\tpl\tbooks"),
        "ann",
        "pl",
    ),
    "ours, spans": (
        lambda root: write_span_manifest(
            root, "ID\tStart\tEnd\tPath\tText\n", "{id}\t{start}\t{end}\tlong.wav\t{text}"
        ),
        "",
        "",
    ),
    "LJSpeech": (lambda root: write_indexed_corpus(root, "metadata.csv", "{id}|It is 2, she said.|{text}"), "", ""),
    "LJSpeech, speakers": (lambda root: write_indexed_corpus(root, "Metadata.CSV", "{id}|ann|{text}"), "ann", ""),
    "LibriTTS": (write_libritts, "19", "en"),
    "VCTK": (write_vctk, "p225", "en"),
    "Common Voice": (write_common_voice, "abc", "pl"),
    "M-AILABS": (
        lambda root: write_indexed_corpus(root / BOOK_DIRECTORY, "metadata.csv", "{id}|{text}2|{text}"),
        "eva",
        "de_DE",
    ),
    "CSS10": (
        lambda root: write_indexed_corpus(root / "german", "transcript.txt", "wavs/{id}.wav|2|{text}|1.0"),
        "german",
        "de",
    ),
    "Emilia": (write_emilia_directories, "S0", "en"),
    "Emilia, tar": (write_emilia_tar, "S0", "en"),
    "Emilia, unpacked": (write_emilia_unpacked, "S0", "en"),
    "upstream": (
        lambda root: write_indexed_corpus(
            root, "metadata.csv", "{root}/wavs/{id}.wav|{text}", header="audio_file|text\n"
        ),
        "",
        "",
    ),
    "upstream, web": (
        lambda root: write_indexed_corpus(root, "metadata.csv", "{id}|{text}", "wavs/{id}.flac", "\ufeff"),
        "",
        "",
    ),
    "upstream, prepared": (write_upstream_dataset, "", ""),
    "Kaldi": (write_kaldi, "ann", ""),
    "ZipVoice": (lambda root: write_indexed_corpus(root, "custom_train.tsv", "{id}\t{text}\twavs/{id}.wav"), "", ""),
    "ZipVoice, spans": (lambda root: write_span_manifest(root, "", "{id}\t{text}\tlong.wav\t{start}\t{end}"), "", ""),
    "audiofolder": (write_audiofolder, "", ""),
    "audiofolder, Excel": (lambda root: write_audiofolder(root, text_column="Satz", delimiter=";"), "", ""),
    "audiofolder, jsonl": (lambda root: write_audiofolder(root, "jsonl"), "", ""),
    "audiofolder, parquet": (lambda root: write_audiofolder(root, "parquet"), "", ""),
    "Lhotse": (write_lhotse_cuts, "ann", "en"),
    "Lhotse, supervisions": (write_lhotse_supervisions, "ann", "en"),
    "Lhotse, resampled": (write_lhotse_resampled, "ann", "en"),
    "Kaldi, commands": (write_kaldi_commands, "", ""),
    "Festvox": (write_festvox, "cmu_us_slt", ""),
    "Spontaneous Speech": (write_spontaneous_speech, "abc", "fy-NL"),
    "Asterisk": (write_asterisk, "", ""),
    "MLS": (
        lambda root: write_indexed_corpus(root, "transcripts.txt", "{id}\t{text}", "audio/10/20/{id}.flac"),
        "",
        "",
    ),
    "semicolons": (lambda root: write_spreadsheet(root, ";", ["{id}", "{text}"]), "", ""),
    "semicolons, normalised": (lambda root: write_spreadsheet(root, ";", ["{id}.wav", "{text}2", "{text}"]), "", ""),
    "ours, commas": (lambda root: write_spreadsheet(root, ",", ["{id}", "wavs/{id}.wav", "{text}", "ann"]), "ann", ""),
    "ours, bars": (lambda root: write_indexed_corpus(root, "metadata.csv", "{id}|wavs/{id}.wav|{text}"), "", ""),
    "ours, decimal commas": (
        lambda root: write_span_manifest(
            root, "ID\tStart\tEnd\tPath\tText\n", "{id}\t{start},0\t{end},00\tlong.wav\t{text}"
        ),
        "",
        "",
    ),
    "LJSpeech, title": (
        lambda root: write_indexed_corpus(root, "metadata.csv", "{id}|{text}", header="My corpus\n"),
        "",
        "",
    ),
    "CSS10, semicolons": (
        lambda root: write_semicolon_manifest(
            root / "dutch", "transcript.txt", ["wavs/{id}.wav", "2", "{text}", "1,5"]
        ),
        "dutch",
        "nl",
    ),
    "ZipVoice, semicolons": (
        lambda root: write_semicolon_manifest(root, "a.tsv", ["{id}", "{text}", "wavs/{id}.wav"]),
        "",
        "",
    ),
    "meta file, semicolons": (
        lambda root: write_semicolon_manifest(
            root, "train.txt", ["{pitch}", "ann", "nl", "wavs/{id}.wav", "", "", "{text}", "ipa"]
        ),
        "ann",
        "nl",
    ),
    "ours, in a code fence": (
        lambda root: write_indexed_corpus(root, "a.tsv", "{id}\twavs/{id}.wav\t{text}\n```", header="```text\n"),
        "",
        "",
    ),
    "Parquet shards": (write_shards, "19", "pl"),
    "Arrow shards": (lambda root: write_shards(root, "train/data-00000-of-00001.arrow"), "19", "pl"),
    "text beside": (write_sidecar_transcripts, "ann", ""),
    "meta file": (
        lambda root: write_indexed_corpus(root, "train.txt", "{id}|ann|nl|wavs/{id}.wav|||{text}|ipa"),
        "ann",
        "nl",
    ),
}


@pytest.mark.parametrize(("write", "speaker", "language"), LAYOUTS.values(), ids=LAYOUTS)
def test_each_text_is_paired_with_its_audio(tmp_path, write, speaker, language):
    write(tmp_path / "a corpus é")
    entries = list(import_corpus(tmp_path, tmp_path / "prepared", expects_transcripts=True))
    waveforms = [load_audio(entry.clip.audio, RATE) for entry in entries]
    pitches = [np.abs(np.fft.rfft(waveform, RATE)).argmax() for waveform in waveforms]
    assert [(pitch, entry.clip.text) for pitch, entry in zip(pitches, entries, strict=True)] == list(TEXTS.items())
    assert {len(waveform) for waveform in waveforms} == {RATE}
    assert {(entry.problem, entry.clip.speaker, entry.clip.language) for entry in entries} == {("", speaker, language)}
    assert len({entry.clip.id for entry in entries}) == 3


def test_a_predefined_test_split_is_preserved(tmp_path):
    write_common_voice(tmp_path)
    assert [entry.split for entry in import_corpus(tmp_path)] == ["", "test", ""]


def test_no_field_is_run_as_a_command(tmp_path):
    command = f"touch {tmp_path}/ran"
    write_file(tmp_path / "kaldi/wav.scp", f"a {command} |\n")
    write_file(tmp_path / "kaldi/text", "a Hello.\n")
    write_lhotse_cuts(tmp_path / "lhotse")
    path = tmp_path / "lhotse/cuts_train.jsonl.gz"
    cut = json.loads(gzip.decompress(path.read_bytes()))
    cut["recording"]["sources"][0] |= {"type": "command", "source": command}
    path.write_bytes(gzip.compress(json.dumps(cut).encode()))
    assert ["command" in entry.problem for entry in import_corpus(tmp_path)] == [True] * 4
    assert not (tmp_path / "ran").exists()


def test_missing_transcripts_and_audio_are_reported(tmp_path):
    write_vctk(tmp_path)
    (tmp_path / "txt/p225/p225_c0.txt").unlink()
    write_file(tmp_path / "txt/p362/p362_001.txt", "Hello.")
    problems = {entry.clip.id: entry.problem for entry in import_corpus(tmp_path) if entry.problem}
    assert problems == {"p225_c0": "there is no transcript", "p362_001": "there is no audio for this transcript"}


def test_a_truncated_tar_yields_its_complete_clips_and_an_error(tmp_path):
    write_emilia_tar(tmp_path)
    path = tmp_path / "EN/EN-B000000.tar"
    with tarfile.open(path) as archive:
        end = archive.getmember("c2.json").offset_data + 10
    path.write_bytes(path.read_bytes()[:end])
    assert [bool(entry.problem) for entry in import_corpus(tmp_path)] == [False, False, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.wav|A whole sentence.|7\n", "audio\\|text\\|speaker"),
        ("a.wav;We came early; they came late.\n", "cannot be the second one's normalised text"),
        ("file_name,a,b\nx.wav,Hello,Hi\n", "cannot tell which of a, b"),
        ('file_name,text\nx.wav,"Hello\ny.wav,Hi\n', "metadata.csv:2: this is not valid CSV"),
    ],
)
def test_an_ambiguous_index_is_rejected(tmp_path, content, message):
    write_file(tmp_path / "a.wav", 400)
    with pytest.raises(InputError, match=message):
        list(import_corpus(write_file(tmp_path / "metadata.csv", content)))


def test_librispeech_is_read_as_published(tmp_path):
    for subset, speaker, chapter in [("train-clean-100", 19, 198), ("dev-clean", 84, 121), ("test-clean", 61, 709)]:
        directory = tmp_path / f"LibriSpeech/{subset}/{speaker}/{chapter}"
        name = f"{speaker}-{chapter}"
        for index, pitch in enumerate(TEXTS):
            write_file(directory / f"{name}-000{index}.flac", pitch)
        write_file(
            directory / f"{name}.trans.txt", f"\ufeff{name}-0001 IT'S NOT HERE\r\n\r\n{name}-0000 CHAPTER ONE\r\n"
        )
    write_file(tmp_path / "LibriSpeech/SPEAKERS.TXT", ";ID  |SEX| SUBSET           |MINUTES| NAME\n")
    entries = list(import_corpus(tmp_path))
    assert [entry.split for entry in entries[::3]] == ["valid", "test", ""]
    assert [(entry.clip.id, entry.clip.text, entry.clip.speaker, entry.problem) for entry in entries[6:]] == [
        ("19-198-0001", "it's not here.", "19", ""),
        ("19-198-0000", "chapter one.", "19", ""),
        ("19-198-0002", "", "19", "there is no transcript"),
    ]
    assert np.abs(np.fft.rfft(load_audio(entries[6].clip.audio, RATE))).argmax() == 800


@pytest.mark.parametrize(
    ("rows", "text", "speaker"),
    [
        ("0|今天下雨。|jin1 tian1 xia4 yu3", "今天下雨。", ""),
        ("0|今天下雨|jin1 tian1 xia4 yu3\n1|明天晴|ming2 tian1 qing2", "今天下雨", ""),
        ("0|小明|今天下雨了，我们不出门。", "今天下雨了，我们不出门。", "小明"),
        ("0|小明|It rains today.\n1|小明|It will be fine.", "It rains today.", "小明"),
    ],
)
def test_a_sentence_without_spaces_is_not_parsed_as_a_speaker(tmp_path, rows, text, speaker):
    clip = next(import_corpus(write_file(tmp_path / "metadata.csv", rows))).clip
    assert clip.text == text
    assert clip.speaker == speaker


@pytest.mark.parametrize(
    ("command", "audio"),
    [
        ("sph2pipe -f wav -p -c 2 sw02001.sph |", "sw02001.sph#channel=1"),
        ("sox a.wav -t wav - speed 1.1 |", "None"),
        ("flac -c -d -s a.flac | sox -t wav - -t wav - trim 1 |", "None"),
        ("ffmpeg -i a.mp3 -ss 5 -f wav - |", "None"),
        ("cat a.wav b.wav |", "None"),
        ("cat $DATA/a.wav |", "None"),
    ],
)
def test_a_kaldi_command_is_accepted_only_if_it_just_decodes(command, audio):
    assert str(parse_decode_command(command)) == audio


@pytest.mark.parametrize(
    ("columns", "text"),
    [
        ({"text_original": "Take 2, now.", "text_normalized": "Take two, now."}, "Take two, now."),
        ({"raw_text": "Take two, now.", "normalized_text": "take two now."}, "Take two, now."),
        ({"raw_text": "", "normalized_text": "take two now."}, "take two now."),
        ({"file": "a.flac", "text": "TAKE TWO NOW"}, "take two now."),
        ({"id": "a", "said": "Take two."}, "Take two."),
        ({}, ""),
    ],
    ids=["LibriTTS", "VoxPopuli", "VoxPopuli with no raw text", "LibriSpeech", "any name", "only audio"],
)
def test_a_shard_yields_its_best_formatted_text_column(tmp_path, columns, text):
    write_shards(tmp_path, columns=columns)
    entries = list(import_corpus(tmp_path, tmp_path / "prepared"))
    assert [(entry.clip.text, entry.problem) for entry in entries] == [(text, "")] * 3


def test_a_reported_clip_of_spontaneous_speech_is_dropped(tmp_path):
    write_spontaneous_speech(tmp_path)
    write_file(
        tmp_path / "ss-reported-audios-fy-NL.tsv", "client_id\taudio_id\taudio_file\treason\nabc\t1\tc1.mp3\tother\n"
    )
    assert ["reported" in entry.problem for entry in import_corpus(tmp_path)] == [False, True, False]


def test_lhotse_cuts_at_another_speed_are_dropped(tmp_path):
    write_lhotse_resampled(tmp_path)
    cuts = pytest.importorskip("lhotse").load_manifest(tmp_path / "cuts.jsonl.gz")
    cuts.perturb_speed(1.1).to_file(tmp_path / "cuts.jsonl.gz")
    assert ["transformed" in entry.problem for entry in import_corpus(tmp_path)] == [True] * 3


def test_a_transcript_list_prefers_g722_and_reports_missing_audio(tmp_path):
    write_file(tmp_path / "hello.wav", 50)
    write_file(tmp_path / "stray.wav", 50)
    write_file(tmp_path / "prompts.txt", "hello: Hello, world.\nstray/lost: Not here.\nhello: Hello again.\n")
    with av.open(tmp_path / "hello.g722", "w") as file:
        stream = file.add_stream("g722", 16_000, layout="mono")
        samples = (9000 * np.sin(2 * np.pi * 6000 * np.arange(16_000) / 16_000)).astype(np.int16)
        frame = av.AudioFrame.from_ndarray(samples[None], format="s16", layout="mono")
        frame.sample_rate = 16_000
        file.mux([*stream.encode(frame), *stream.encode(None)])
    hello, missing, _, unlisted = import_corpus(tmp_path)
    assert np.abs(np.fft.rfft(load_audio(hello.clip.audio, RATE), RATE)).argmax() == 6000
    assert missing.problem == "there is no audio for this transcript"
    assert unlisted.clip.id == "stray"
    assert unlisted.is_recording


def test_a_transcript_list_selects_the_shallowest_file_and_rejects_ties(tmp_path):
    for name in ("en/sorry", "en/followme/sorry", "en/a/one", "en/b/one"):
        write_file(tmp_path / f"{name}.wav", 50)
    write_file(tmp_path / "prompts.txt", "sorry: We are sorry.\nfollowme/sorry: I am sorry.\none: It is one.\n")
    audios = [entry.clip.audio for entry in import_corpus(tmp_path / "prompts.txt")]
    assert audios == [str(tmp_path / "en/sorry.wav"), str(tmp_path / "en/followme/sorry.wav"), ""]


def test_russian_stress_marks_are_not_text(tmp_path):
    write_file(tmp_path / "etc/txt.done.data", '( ru_0002 "прядь вол+ос, 2+2" )\n')
    assert next(import_corpus(tmp_path)).clip.text == "прядь волос, 2+2"


@pytest.mark.parametrize(
    ("index", "row", "source"),
    [
        ("labels.json", '{{"clip": "{id}.wav", "said": "Hello"}}', "."),
        ("doc/sentences.txt", "{id} {text}", "."),
        ("metadata.csv", "{id}|{text}", "wavs"),
        ("speakers.tsv", "{id}\tann", "."),
    ],
)
def test_audio_listed_in_an_adjacent_file_is_not_transcribed_by_default(tmp_path, capsys, index, row, source):
    write_indexed_corpus(tmp_path / "corpus", index, row)
    assert main(["prepare", str(tmp_path / "corpus" / source), "--output", str(tmp_path / "out")]) == 2
    assert f"{index} names the clips" in capsys.readouterr().err
    assert [entry.is_recording for entry in import_corpus(tmp_path / "corpus" / source)] == [True] * 3


def test_other_text_files_do_not_stop_a_transcription(tmp_path):
    write_indexed_corpus(tmp_path, "playlist.txt", "wavs/{id}.wav")
    write_file(tmp_path / "README.txt", "Title: Three tones\nMade by: A. Nobody\n")
    assert [entry.clip.text for entry in import_corpus(tmp_path, expects_transcripts=True)] == [""] * 3


@pytest.fixture
def hub(tmp_path):
    """A mock hub with one dataset of two configurations. Yields its endpoint and the list of served files."""
    root = tmp_path / "served"
    for name in ("pl/train-00000-of-00001.parquet", "pl/test-00000-of-00001.parquet", "de/train-0.parquet"):
        write_shards(root, name)
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*.parquet")}
    configs = [{"config_name": f"{code}_all", "data_files": [{"path": f"{code}/t*"}]} for code in ("pl", "de")]
    commit = "a" * 40
    siblings = [{"rfilename": name, "size": len(content)} for name, content in files.items()]
    info = {"id": "owner/speech", "sha": commit, "siblings": siblings, "cardData": {"configs": configs}}
    tree = [
        {"type": "file", "path": sibling["rfilename"], "size": sibling["size"], "oid": commit} for sibling in siblings
    ]
    routes = {f"/datasets/owner/speech/resolve/{commit}/{name}": content for name, content in files.items()}
    for route, response in {"": info, f"/revision/{commit}": info, f"/tree/{commit}": tree}.items():
        routes[f"/api/datasets/owner/speech{route}"] = json.dumps(response).encode()
    served_files = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = routes.get(unquote(urlsplit(self.path).path), b"")
            self.send_response(200 if content else 404)
            self.send_header("Content-Length", len(content))
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("X-Repo-Commit", commit)
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())
            if "/resolve/" in self.path:
                served_files.append(self.path.partition(f"{commit}/")[2])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", served_files
        server.shutdown()


@pytest.mark.slow
def test_prepare_fetches_one_configuration_of_a_hub_dataset_once(tmp_path, hub):
    endpoint, served_files = hub
    script = """
import sys
from f5_lightning.cli.main import main
for name in sys.argv[1:]:
    print("status", main(["prepare", f"hf://datasets/{name}", "--output", "out", "--workers", "1"]))
"""
    names = ["owner/speech", "owner/nothing", "owner/speech/pl_all", "owner/speech/pl_all"]
    settings = {"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": "0", "HF_HOME": str(tmp_path / "home"), "NO_PROXY": "*"}
    result = subprocess.run(
        [sys.executable, "-c", script, *names], cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
    )
    assert [line[-1] for line in result.stdout.splitlines() if line.startswith("status")] == list("2200"), result.stderr
    assert "hf://datasets/owner/speech/de_all" in result.stderr
    assert "Cannot fetch hf://datasets/owner/nothing" in result.stderr
    assert sorted(served_files) == ["pl/test-00000-of-00001.parquet", "pl/train-00000-of-00001.parquet"]
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    clips = list(read_manifest(moved / "test.tsv"))
    assert {np.abs(np.fft.rfft(load_audio(clip.audio, RATE))).argmax(): clip.text for clip in clips} == TEXTS

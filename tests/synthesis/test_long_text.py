import itertools
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from support import RATE, create_random_synthesizer, read_first_clip

from f5_lightning import InputError
from f5_lightning.audio.io import load_audio
from f5_lightning.cli.main import main
from f5_lightning.synthesis.duration_estimation import estimate_seconds
from f5_lightning.synthesis.engine import Engine
from f5_lightning.synthesis.script import DEFAULT_VOICE, parse_script

pytestmark = pytest.mark.slow
SENTENCES = [f"{''.join(letters)} abcd dcba abcd." for letters in itertools.permutations("abcd")]


def plan_chunks(synthesizer, text, manifest):
    return synthesizer.plan_text(
        text, {"": synthesizer.voice(*read_first_clip(manifest))}, synthesizer.resolve_options()
    )


def test_an_estimate_has_a_minimum_grows_with_the_text_and_ignores_bytes():
    seconds = [estimate_seconds(text, 0.08) for text in ("No.", "Yes sure.", "Yes, sure.", "Yes, sure, why not.")]
    assert seconds == sorted(set(seconds))
    assert seconds[0] >= 0.5
    # The same sentence, which takes about as long in each language.
    translations = [
        "The weather is good today.",
        "आज मौसम अच्छा है।",
        "今天的天气很好。",
        "Сегодня хорошая погода.",
        "오늘은 날씨가 좋아요.",
    ]
    assert all(1.3 < estimate_seconds(text, 0.08) < 2.1 for text in translations)


@pytest.mark.parametrize("turbo", [False, True])
@pytest.mark.parametrize("text", ["abc dab cab dcba। " * 40, "abcd ba " * 200], ids=["sentences", "no punctuation"])
def test_every_chunk_fits_with_its_reference_and_nothing_is_lost(turbo, text, manifest):
    chunks = plan_chunks(create_random_synthesizer(turbo, max_seconds=4), text, manifest)
    assert max(len(chunk.voice.mel) + chunk.frame_count for chunk in chunks) <= 4 * RATE / 256
    assert " ".join(chunk.text for chunk in chunks) == " ".join(chunk.raw_text for chunk in chunks) == text.strip()


def test_the_first_chunk_of_a_long_text_is_short(manifest):
    chunks = plan_chunks(
        create_random_synthesizer(False, max_seconds=22), ("abcd dcba abcd, " * 7 + "ab. ") * 2, manifest
    )
    assert len(chunks) == 3
    assert chunks[0].frame_count < 4 * RATE / 256 < chunks[2].frame_count / 2


def test_pauses_are_exact_and_paragraphs_are_separated_by_silence(manifest):
    synthesizer = create_random_synthesizer(False)
    reference = read_first_clip(manifest)
    first, second = (synthesizer.synthesize(text, *reference, steps=1).waveform for text in ("abcd.", "dcba."))
    for between, silence in [(" [pause 1.5] ", 36_000), ("\r\n\r\n", 14_400), ("\n[Pause: 250ms]\n\n", 6000)]:
        waveform = synthesizer.synthesize(f"abcd.{between}dcba.", *reference, steps=1).waveform
        np.testing.assert_array_equal(waveform, np.concatenate([first, np.zeros(silence), second]))


def test_tags_change_the_voice_and_special_tokens_remain_text():
    passages = parse_script("[Ann] Hi [laugh]\nthere. [bob] Yes.\n[pause 2]", ["ann", "bob"], {"[laugh]"})
    assert [
        (passage.voice, passage.pause_seconds, "".join(text for _, text in passage.lines)) for passage in passages
    ] == [
        ("ann", 0, " Hi [laugh]there. "),
        ("bob", 0.3, " Yes."),
        ("bob", 2, ""),
    ]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("[bbo] ab", "line 3: there is no voice [bbo]. Did you mean 'bob'?"),
        ("abx", "line 3: the text has symbols"),
        ("[pause 1,5]", "line 3: write"),
    ],
)
def test_the_entire_script_is_validated_before_synthesis(
    turbo_run, manifest, tmp_path, monkeypatch, capsys, last, message
):
    audio, text = read_first_clip(manifest)
    (tmp_path / "voices.tsv").write_text(f"ann\t{audio}\t{text}\nbob\t{audio}\t{text}\n")
    (tmp_path / "play.txt").write_text(f"[ann] ab\n[bob] cd\n{last}")
    monkeypatch.delattr(Engine, "generate_mels")
    flags = ["--voices", tmp_path / "voices.tsv", "--text-file", tmp_path / "play.txt", "--output", tmp_path / "a.wav"]
    assert main(["synth", "--checkpoint", str(turbo_run), "--vocoder", "griffin-lim", *map(str, flags)]) == 2
    assert f"play.txt, {message}" in capsys.readouterr().err


def test_interrupted_synthesis_resumes_and_regenerates_only_the_edited_sentence(manifest, tmp_path, monkeypatch):
    synthesizer = create_random_synthesizer(False)
    original_generate_mels = Engine.generate_mels
    generated_requests = []

    def count_and_generate_mels(self, requests, sampling):
        if len(generated_requests) == stop_after:
            raise KeyboardInterrupt
        generated_requests.extend(requests)
        return original_generate_mels(self, requests, sampling)

    def write_speech(sentences, name="a.wav", directory=tmp_path / "chunks"):
        synthesizer.write(
            " ".join(sentences), tmp_path / name, *read_first_clip(manifest), chunk_dir=directory, steps=1
        )

    monkeypatch.setattr(Engine, "generate_mels", count_and_generate_mels)
    monkeypatch.setattr("f5_lightning.synthesis.batch_generation.CPU_BATCH_VALUES", 0)
    stop_after = 6
    edited = [*SENTENCES[:2], "dd cc bb aa dd cc bb aa.", *SENTENCES[3:10]]
    with pytest.raises(KeyboardInterrupt):
        write_speech(SENTENCES[:10])
    assert not (tmp_path / "a.wav").exists()
    stop_after = None
    write_speech(edited)
    assert len(generated_requests) == 6 + 5
    assert len(list((tmp_path / "chunks").iterdir())) == 10
    write_speech(edited, "fresh.wav", None)
    assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "fresh.wav").read_bytes()


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".opus"])
def test_each_format_has_the_full_audio_and_subtitles_have_the_raw_text(manifest, tmp_path, suffix):
    synthesizer = create_random_synthesizer(False, to_replace={"1": "a"})
    path = tmp_path / f"a{suffix}"
    text = "[pause 61] 1bcd dcba. [pause 2] dcba."
    seconds = synthesizer.write(text, path, *read_first_clip(manifest), subtitles=tmp_path / "a.srt", steps=1)
    assert len(load_audio(path, RATE)) == pytest.approx(seconds * RATE, abs=RATE / 20)
    assert soundfile.info(path).format == {".opus": "OGG"}.get(suffix, suffix[1:].upper())
    first, second = (cue.splitlines() for cue in (tmp_path / "a.srt").read_text().strip().split("\n\n"))
    assert first[0] == "1"
    assert first[1].startswith("00:01:01,000 --> 00:01:0")
    assert first[2] == "1bcd dcba."
    assert second[1].endswith(f"00:01:{seconds - 60:06.3f}".replace(".", ","))
    assert second[2] == "dcba."


def test_a_chunk_with_a_high_error_rate_is_regenerated(manifest):
    class FakeRecognizer:
        hypotheses = iter(["dd dd", "cc", "abcd dcba"])

        def transcribe_clips(self, clips, language):
            return [next(self.hypotheses)]

    synthesizer = create_random_synthesizer(False)
    reference = read_first_clip(manifest)
    synthesizer.engine.recognizer = FakeRecognizer()
    retried = synthesizer.synthesize("abcd dcba", *reference, steps=1, retries=5)
    assert not np.allclose(retried.mel, synthesizer.synthesize("abcd dcba", *reference, steps=1).mel)
    assert not list(FakeRecognizer.hypotheses)


def test_output_that_is_not_finite_is_never_written(manifest, tmp_path):
    synthesizer = create_random_synthesizer(False)
    synthesizer.model.flow.dit.output.bias.data[0] = np.nan
    with pytest.raises(InputError, match="not finite"):
        synthesizer.write(
            " ".join(SENTENCES), tmp_path / "a.wav", *read_first_clip(manifest), chunk_dir=tmp_path / "c", steps=1
        )
    assert not list(tmp_path.iterdir())


def test_a_long_sentence_gets_several_subtitles_timed_by_its_tokens(manifest):
    synthesizer = create_random_synthesizer(turbo=True, max_seconds=30)
    clauses = [
        "Nobody on the shore had seen the storm coming from the west that day,",
        "and the ferry left the island at 7.",
    ]
    options = synthesizer.resolve_options(steps=1)
    voice = synthesizer.prepare_request_voice(*read_first_clip(manifest), options)
    voice = replace(voice, seconds_per_character=0.05)
    (chunk,) = synthesizer.plan_text(" ".join(clauses), {DEFAULT_VOICE: voice}, options)
    (speech,) = synthesizer.synthesize_plans([[chunk]], options)
    assert [text for _, _, text in speech.captions] == clauses
    first_clause = chunk.durations[len(voice.ids) :][: len(f" {clauses[0]} ")]
    assert speech.captions[0][1] == speech.captions[1][0] == pytest.approx(sum(first_clause) / 93.75, abs=0.02)
    assert speech.captions[1][1] == pytest.approx(speech.seconds)

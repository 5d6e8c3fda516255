import shutil

import numpy as np
import pytest
import soundfile
import torch
from support import (
    RATE,
    SENTENCES,
    SPEECH_PATH,
    download_hub_model,
    generate_tones,
    import_dependency,
    read_checkpoint,
    read_first_clip,
    read_metrics,
    run_train,
    write_random_encoder,
)

from f5_lightning import DiscreteSSLTokenizer, Synthesizer, load_model
from f5_lightning.audio.io import load_audio
from f5_lightning.cli.main import main
from f5_lightning.data.manifest import read_manifest
from f5_lightning.text.codebook import Codebook
from f5_lightning.text.subwords import load_bpe
from f5_lightning.units.encoder import SpeechEncoder, UnitTranscriber

pytestmark = pytest.mark.slow
transformers = import_dependency("transformers")
CPU = torch.device("cpu")


def run_units(*arguments):
    return main(["units", *map(str, arguments)])


@pytest.fixture(scope="module")
def units_directory(manifest, tmp_path_factory):
    """A directory with an encoder, a codebook, the corpus's units and a run trained on them."""
    directory = tmp_path_factory.mktemp("units")
    encoder = ["--encoder", write_random_encoder(directory / "encoder")]
    assert run_units("fit", manifest.parent / "wavs", "--output", directory, "--clusters=8", *encoder) == 0
    assert run_units("encode", manifest, "--units", directory, "--output", directory / "train.tsv", *encoder) == 0
    previews = ["previews.count=1", "previews.vocoder=griffin-lim", "sampling.steps=2"]
    assert (
        run_train(
            directory / "train.tsv", directory / "run", f"text.units={directory}", "trainer.max_steps=4", *previews
        )
        == 0
    )
    return directory


@pytest.mark.parametrize("family", ["Wav2Vec2", "Hubert", "WavLM"])
@pytest.mark.parametrize("large", [False, True])
def test_a_padded_batch_has_the_hidden_states_that_transformers_returns_for_each_clip(family, large, tmp_path):
    name = write_random_encoder(
        tmp_path, family, do_stable_layer_norm=large, feat_extract_norm="layer" if large else "group"
    )
    encoder = SpeechEncoder(name, [3, 0, 1], CPU)
    model = transformers.AutoModel.from_pretrained(name)
    encoder.autocast_dtype = None
    clips = [np.random.default_rng(size).normal(size=size).astype(np.float32) for size in (3000, 9000, 700)]
    actual = dict(encoder.extract_features(clips))
    for index, clip in enumerate(clips):
        values = torch.from_numpy((clip - clip.mean()) / clip.std())[None]
        states = model(values, output_hidden_states=True).hidden_states
        torch.testing.assert_close(actual[index], torch.cat([states[3], states[0], states[1]]), atol=1e-4, rtol=1e-4)


def test_real_units_depend_on_the_words_and_not_the_pitch(tmp_path):
    encoder = download_hub_model("facebook/wav2vec2-base-960h")
    assert run_units("fit", SPEECH_PATH, "--output", tmp_path, "--clusters=30", "--encoder", encoder) == 0
    speech = load_audio(SPEECH_PATH, 16_000)
    clips = [speech[:40_000], load_audio(SPEECH_PATH, 15_000)[:37_500], speech[40_000:80_000]]
    first, higher, other = (
        transcript.split()
        for transcript in UnitTranscriber(Codebook.from_file(tmp_path), CPU, encoder).transcribe_clips(clips)
    )
    distance = import_dependency("rapidfuzz").distance.Levenshtein.normalized_distance
    assert len(first) > len(SENTENCES[0]) / 2
    assert distance(first, higher) < 0.6 * distance(first, other)


def test_subwords_are_lossless_and_shorter(units_directory, manifest, tmp_path):
    options = ["--encoder", units_directory / "encoder", "--clusters=70", "--subwords=300", "--layers", 0, 2]
    assert run_units("fit", manifest, "--output", tmp_path, *options) == 0
    codebook = Codebook.from_file(tmp_path / "layer_0.safetensors")
    model = load_bpe(codebook.subwords)
    texts = DiscreteSSLTokenizer([70]).textify(torch.arange(70).repeat(1, 2))
    assert model.decode(model.encode(texts)) == texts
    without_subwords = Codebook(codebook.settings, codebook.centroids)
    clip = [load_audio(read_first_clip(manifest)[0], 16_000)]
    short, long = (
        UnitTranscriber(candidate, CPU, str(units_directory / "encoder")).transcribe_clips(clip)[0]
        for candidate in (codebook, without_subwords)
    )
    assert set(codebook.tokenize_transcript(short)) <= set(codebook.tokens)
    assert len(short.split()) < len(long.split())


def test_encoding_resumes_and_lists_skipped_files(units_directory, manifest, tmp_path, monkeypatch):
    directory = shutil.copytree(manifest.parent / "wavs", tmp_path / "audio")
    output = tmp_path / "units.tsv"
    generator = np.random.default_rng(0)
    soundfile.write(directory / "long.wav", generate_tones("abcdabcd    " * 50, generator), RATE)
    soundfile.write(directory / "silent.wav", np.zeros(RATE), RATE)
    (directory / "broken.wav").write_text("no sound")
    command = ["encode", directory, "--units", units_directory, "--encoder", units_directory / "encoder", "--output"]
    monkeypatch.setattr("f5_lightning.preparation.units.SHARD_SECONDS", 10)
    assert run_units(*command, tmp_path / "whole.tsv") == 0
    calls = []
    transcribe = UnitTranscriber.transcribe_clips

    def interrupt_third_call(self, clips):
        calls.append(len(clips))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return transcribe(self, clips)

    monkeypatch.setattr(UnitTranscriber, "transcribe_clips", interrupt_third_call)
    assert run_units(*command, output) == 130
    assert not output.exists()
    assert run_units(*command, output) == 0
    rows = list(read_manifest(output))
    assert output.read_text() == (tmp_path / "whole.tsv").read_text()
    assert sum(calls) - calls[2] == len(rows)
    assert sum("long.wav#t=" in row.audio for row in rows) == len(rows) - 40 >= 4
    assert all(name in (tmp_path / "units.left_out.txt").read_text() for name in ("silent.wav", "broken.wav"))
    assert run_units(*command, output) == 0
    (tmp_path / "units.left_out.txt").write_text("my own notes")
    assert run_units(*command, output) != 0
    assert (tmp_path / "units.left_out.txt").read_text() == "my own notes"


def test_a_run_converts_with_only_its_export_and_the_encoder(units_directory, manifest, tmp_path):
    assert (units_directory / "run/samples/step_0000004_0.wav").exists()
    assert main(["export", str(units_directory / "run"), "--output", str(tmp_path / "model")]) == 0
    assert str(units_directory) not in (tmp_path / "model/config.json").read_text()
    generator = np.random.default_rng(0)
    source = tmp_path / "source.wav"
    output = tmp_path / "out.wav"
    soundfile.write(source, generate_tones("abcd" * 12 + " " * 40 + "dcba", generator), RATE)
    flags = f"--checkpoint {tmp_path}/model --vocoder griffin-lim --encoder {units_directory}/encoder --output {output}"
    assert (
        main(["convert", "--source", str(source), "--ref-audio", str(read_first_clip(manifest)[0]), *flags.split()])
        == 0
    )
    converted = soundfile.read(output)[0]
    assert len(converted) == soundfile.info(source).frames
    assert converted[RATE : 2 * RATE].any()
    assert not converted[5 * RATE : 6 * RATE].any()
    assert converted[-4000:].any()


def test_a_units_model_is_the_base_of_a_text_model(units_directory, manifest, tmp_path):
    overrides = [f"init_from={units_directory / 'run'}", "trainer.max_steps=2", "recipe.learning_rate=1e-9"]
    assert run_train(manifest, tmp_path / "text", *overrides) == 0
    before = load_model(units_directory / "run")
    after = load_model(tmp_path / "text")
    assert set(after.tokens) == {*"abcd", "<space>"}
    torch.testing.assert_close(after.flow.dit.state_dict(), before.flow.dit.state_dict())
    assert (
        Synthesizer.from_checkpoint(tmp_path / "text", "griffin-lim")
        .synthesize("ab", *read_first_clip(manifest))
        .seconds
    )
    assert run_train(units_directory / "train.tsv", tmp_path / "more", *overrides) == 0
    assert read_checkpoint(tmp_path / "more")["model_spec"]["tokens"] == before.tokens


def test_mismatched_units_text_and_encoders_are_rejected(units_directory, manifest, turbo_run, tmp_path, capsys):
    def read_error_message(status):
        assert status == 2
        return capsys.readouterr().err

    assert "text.units" in read_error_message(run_train(units_directory / "train.tsv", tmp_path / "a"))
    assert "train.tsv:1: this is text" in read_error_message(
        run_train(manifest, tmp_path / "b", f"text.units={units_directory}")
    )
    encoder = ["--encoder", write_random_encoder(tmp_path / "other", seed=1)]
    assert run_units("fit", manifest, "--output", tmp_path, "--clusters=8", *encoder) == 0
    assert "another codebook" in read_error_message(
        run_train(units_directory / "train.tsv", tmp_path / "c", f"text.units={tmp_path}")
    )
    assert "fitted to" in read_error_message(
        run_units("encode", manifest, "--units", units_directory, "--output", tmp_path / "x.tsv", *encoder)
    )
    assert "holds no units" in read_error_message(
        run_units("encode", manifest, "--units", tmp_path, "--output", manifest, *encoder)
    )
    flags = ["--vocoder=griffin-lim", f"--ref-audio={read_first_clip(manifest)[0]}", f"--output={tmp_path}/o.wav"]
    assert "reads speech units" in read_error_message(
        main(["synth", f"--checkpoint={units_directory}/run", "--text=ab", *flags])
    )
    assert "reads text" in read_error_message(
        main(["convert", f"--checkpoint={turbo_run}", f"--source={SPEECH_PATH}", *flags])
    )


def test_teacher_units_are_learned_and_excluded_from_the_export(units_directory, manifest, tmp_path, capsys):
    encoder = ["--encoder", units_directory / "encoder"]
    assert run_units("fit", manifest, "--output", tmp_path, "--clusters=8", "--keep-repeats", *encoder) == 0
    assert run_units("encode", manifest, "--units", tmp_path, "--output", tmp_path / "units.tsv", *encoder) == 0
    overrides = ["model=f5_tiny", "recipe=fast", "trainer.max_steps=40", f"data.teacher_units={tmp_path}"]
    assert run_train(manifest, tmp_path / "run", *overrides, f"data.teacher_manifest={tmp_path}/units.tsv") == 0
    rows = [row for row in read_metrics(tmp_path / "run") if row["train/loss"]]
    for term in ("train/teacher_loss", "train/ctc_loss"):
        assert float(rows[-1][term]) < 0.9 * float(rows[0][term])
    assert main(["export", str(tmp_path / "run"), "--output", str(tmp_path / "out"), "--format=upstream"]) == 0
    (tmp_path / "few.tsv").write_text("".join((tmp_path / "units.tsv").read_text().splitlines(True)[:30]))
    assert run_train(manifest, tmp_path / "other", *overrides, f"data.teacher_manifest={tmp_path}/few.tsv") == 2
    assert "has no clip of this id" in capsys.readouterr().err


def test_untranscribed_segments_keep_their_spans_and_new_audio_is_found(units_directory, manifest, tmp_path):
    audio = read_first_clip(manifest)[0]
    options = ["--units", units_directory, "--encoder", units_directory / "encoder", "--output"]
    (kaldi := tmp_path / "kaldi").mkdir()
    (kaldi / "wav.scp").write_text(f"r {audio}\n")
    (kaldi / "segments").write_text("a r 0 0.2\nb r 0.2 0.35\n")
    assert run_units("encode", kaldi, *options, tmp_path / "units.tsv") == 0
    assert [clip.audio.partition("#t=")[2] for clip in read_manifest(tmp_path / "units.tsv")] == ["0,0.2", "0.2,0.35"]
    (directory := tmp_path / "loose").mkdir()
    for count, name in enumerate(["a.wav", "b.wav"], start=1):
        shutil.copy(audio, directory / name)
        assert run_units("encode", directory, *options, directory / "units.tsv") == 0
        assert len(list(read_manifest(directory / "units.tsv"))) == count
    shutil.copy(audio, directory / "b.flac")
    assert run_units("encode", directory, *options, directory / "units.tsv") == 2

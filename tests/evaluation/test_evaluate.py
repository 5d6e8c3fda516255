import json
import shutil
from contextlib import chdir

import numpy as np
import pytest
import soundfile
import torch
from huggingface_hub import ModelCard
from support import (
    RATE,
    ROOT,
    SENTENCES,
    SPEECH_PATH,
    generate_tones,
    import_dependency,
    read_checkpoint,
    read_files,
    read_metrics,
    run_train,
)

from f5_lightning.audio.io import load_audio
from f5_lightning.audio.vad import split_at_pauses
from f5_lightning.cli.main import main
from f5_lightning.evaluation.bootstrap import UtteranceScores, estimate_metrics, estimate_paired_differences
from f5_lightning.evaluation.score_file import Pair, ScoreFile, ScorerConfig, System, SystemDifference, read_scores
from f5_lightning.evaluation.score_report import format_overview
from f5_lightning.evaluation.scorers import Scorers

pytestmark = pytest.mark.slow
import_dependency("whisper_normalizer")
RELEASED_SCORES = ROOT / "tests/data/released_scores.json"


def run_evaluate(whisper, *flags):
    return main(["evaluate", "--asr-model", whisper, "--language", "en", *map(str, flags)])


def test_speech_ranks_above_tones_and_a_missing_output_counts(whisper, tmp_path, capsys):
    for name in ("resemblyzer", "distillmos"):
        import_dependency(name)
    speech = load_audio(SPEECH_PATH, RATE)
    sentence = speech[slice(*split_at_pauses(speech, RATE, 1.5, 4.5)[1])]
    beeps = generate_tones("abcd" * 6, np.random.default_rng(0))
    waveforms = {"speech/1-1-1": sentence, "speech/2-1-1": sentence, "tones/1-1-1": beeps, "beeps": beeps}
    for name, waveform in waveforms.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / f"{name}.wav", waveform, RATE)
    # As in LibriSpeech, a name starts with its speaker. The second speaker's voice is tones.
    rows = [f"1-1-1\t-\t{SPEECH_PATH}#t=6,14\t{SENTENCES[1]}\n", f"2-1-1\t-\tbeeps.wav\t{SENTENCES[1]}\n"]
    (tmp_path / "list.tsv").write_text("".join(rows))
    with chdir(tmp_path):
        flags = ["--list", "list.tsv", "--speech", "tones", "speech", "--speaker-model", "resemblyzer"]
        assert run_evaluate(whisper, *flags, "--output-dir", "out") == 0
    scores = read_scores(tmp_path / "out/scores.json")
    assert [system.name for system in scores.systems] == ["speech", "tones"]
    speech_row, wrong_voice_row = scores.systems[0].utterances
    tone_row, missing = scores.systems[1].utterances
    assert speech_row.word_errors <= 1
    assert tone_row.word_errors >= 8
    assert missing.word_errors == 9
    assert speech_row.similarity > tone_row.similarity + 0.2
    assert speech_row.mos > tone_row.mos + 0.5
    assert speech_row.voice_match
    assert not wrong_voice_row.voice_match
    assert not tone_row.voice_match
    assert scores.differences[0].figures["wer"].low > 0.7
    assert "1 output(s) of `tones` are missing" in capsys.readouterr().out
    assert "tones/1-1-1.wav: " in (tmp_path / "out/scores.md").read_text().partition("The worst of `tones`")[2]


@pytest.mark.parametrize(
    ("count", "extra_errors", "verdict"),
    [
        (20, 1, "`a` is better than `b` in: WER. `b` is better than `a` in: Similarity."),
        (20, 0, "no clear difference between `a` and `b`"),
        (3, 1, "3 pairs are too few"),
    ],
)
def test_reported_significance_follows_the_paired_intervals(count, extra_errors, verdict):
    def create_system(name, extra):
        counts = {"language": "en", "heard": "", "words": 10, "character_errors": 0, "characters": 1}
        rows = [UtteranceScores(word_errors=n % 5 + extra, similarity=extra / 2, **counts) for n in range(count)]
        return System(name=name, kind="folder", figures=estimate_metrics(rows), utterances=rows)

    best = create_system("a", 0)
    other = create_system("b", extra_errors)
    difference = SystemDifference(
        system="b", baseline="a", figures=estimate_paired_differences(other.utterances, best.utterances)
    )
    pairs = [Pair(name=str(number), text="") for number in range(count)]
    scores = ScoreFile(scorers=ScorerConfig(), devices=[], pairs=pairs, systems=[best, other], differences=[difference])
    assert verdict in format_overview(scores)


@pytest.fixture(scope="module")
def speaker_model(tmp_path_factory):
    """Random weights in the layout of the default."""
    transformers = import_dependency("transformers")
    directory = tmp_path_factory.mktemp("wavlm")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    torch.manual_seed(0)
    config = transformers.WavLMConfig(**sizes, conv_dim=[8] * 7, tdnn_dim=[8] * 5, xvector_output_dim=8)
    transformers.WavLMForXVector(config).save_pretrained(directory)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def compared(whisper, speaker_model, f5_run, turbo_run, manifest, tmp_path_factory):
    """Evaluate two checkpoints on a manifest, sharded over two processes. Return the flags and the directory."""
    directory = tmp_path_factory.mktemp("compared")
    flags = ["--manifest", manifest, "--count", 2, "--speaker-model", speaker_model, "--mos-model", "none"]
    synthesis_flags = ["--checkpoint", f5_run, turbo_run, "--vocoder", "griffin-lim", "--steps", 1, "--seed", 7]
    assert run_evaluate(whisper, *flags, *synthesis_flags, "--devices", "cpu", "cpu", "--output-dir", directory) == 0
    return flags, directory


def test_checkpoints_synthesize_the_same_pairs_and_the_scores_record_the_settings(compared, f5_run, turbo_run):
    _, directory = compared
    scores = read_scores(directory / "scores.json")
    *models, ground_truth = scores.systems
    assert [row.audio for row in ground_truth.utterances] == [pair.true_audio for pair in scores.pairs]
    assert [difference.system for difference in scores.differences] == [models[1].name, "true recordings"]
    recorded = {model.synthesis.checkpoint for model in models}
    assert recorded == {str(run / "checkpoints/last.ckpt") for run in (f5_run, turbo_run)}
    for model in models:
        synthesis = model.synthesis
        assert (synthesis.step, synthesis.options["seed"], synthesis.options["steps"], synthesis.vocoder) == (
            4,
            7,
            1,
            "Griffin-Lim",
        )
        assert [row.audio for row in model.utterances] == [
            f"{directory / model.name / p.name}.wav" for p in scores.pairs
        ]
        assert set(model.figures) == {"wer", "mean_wer", "cer", "similarity", "voice_match"}
        assert model.real_time_factor > 0
    assert len((directory / "pairs.tsv").read_text().splitlines()) == 2


def test_previous_scores_are_included_only_for_the_same_pairs(compared, whisper, tmp_path, capsys, monkeypatch):
    flags, directory = compared
    flags = [*flags, "--compare-with", directory / "scores.json", "--output-dir", tmp_path]
    assert run_evaluate(whisper, *flags, "--count", 3) == 2
    assert "the scores of other pairs" in capsys.readouterr().err
    assert run_evaluate(whisper, *flags, "--speaker-model", "none") == 2
    assert "was scored with --speaker-model" in capsys.readouterr().err
    monkeypatch.setattr(Scorers, "score_clips", None)  # all scores are reused, including the ground truth's
    assert run_evaluate(whisper, *flags) == 0
    rescored = read_scores(tmp_path / "scores.json")
    earlier = read_scores(directory / "scores.json")
    assert rescored.systems == earlier.systems
    assert rescored.differences == earlier.differences


def test_evaluate_overwrites_only_files_that_it_wrote(compared, whisper, f5_run, manifest, tmp_path, capsys):
    flags, directory = compared
    corpus = shutil.copytree(manifest.parent, tmp_path / "corpus")
    (corpus / "notes.md").write_text("Mine.")
    before = read_files(corpus)
    assert run_evaluate(whisper, *flags, "--output-dir", tmp_path, "--report", corpus / "notes.json") == 2
    assert "notes.md exists" in capsys.readouterr().err
    overwriting_flags = ["--manifest", corpus / "train.tsv", "--checkpoint", f5_run, "--output-dir", corpus / "wavs"]
    assert run_evaluate(whisper, *overwriting_flags, "--overwrite") == 2
    assert "one of this command's own files" in capsys.readouterr().err
    assert read_files(corpus) == before
    # Files that `evaluate` wrote pass the overwrite check, so the next error is reported.
    assert run_evaluate(whisper, *flags, "--output-dir", directory, "--checkpoint", "missing.ckpt") == 2
    assert "no such checkpoint" in capsys.readouterr().err


def test_the_card_has_the_scores_of_the_exported_weights_and_nothing_private(compared, f5_run, manifest, tmp_path):
    _, directory = compared
    command = ["export", str(f5_run), "--scores", str(directory / "scores.json"), "--license", "mit"]
    assert main([*command, "--output", str(tmp_path / "live"), "--weights", "live"]) == 2
    assert main([*command, "--output", str(tmp_path / "my_voice")]) == 0
    card = ModelCard.load(tmp_path / "my_voice/README.md")
    assert (card.data.language, card.data.license, card.data.pipeline_tag) == (["en"], "mit", "text-to-speech")
    system = next(item for item in read_scores(directory / "scores.json").systems if item.name.endswith("f5"))
    card_metrics = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert card_metrics == {
        name: round(estimate.value, 4) for name, estimate in system.figures.items() if name != "mean_wer"
    }
    clips = read_checkpoint(f5_run)["run"]["settings"]["corpus"].partition(",")[0]
    assert f"The corpus had {clips}," in card.text
    assert "pip install" in card.text
    private = [str(tmp_path.parent), ".cache", "clip1", *manifest.read_text().split("\t")[2::3]]
    assert not [item for item in private if item in card.content]


def test_version_1_scores_load_with_recounted_words(f5_run, tmp_path, capsys):
    stored = json.loads(RELEASED_SCORES.read_text())
    (system,) = read_scores(RELEASED_SCORES).systems
    assert [row["words"] for row in stored["utterances"]] == [9, 9]
    assert [(row.word_errors, row.words) for row in system.utterances] == [(0, 9), (5, 5)]
    assert system.figures["similarity"].model_dump() == pytest.approx(stored["figures"]["similarity"])
    assert main(["export", str(f5_run), "--scores", str(RELEASED_SCORES), "--output", str(tmp_path / "out")]) == 0
    assert "does not say which checkpoint" in capsys.readouterr().out
    (tmp_path / "later.json").write_text('{"format": 3}')
    assert main(["export", str(f5_run), "--scores", str(tmp_path / "later.json"), "--output", str(tmp_path)]) == 2
    assert "Upgrade f5_lightning" in capsys.readouterr().err


def test_training_logs_the_scores_and_picks_the_best_by_them(whisper, speaker_model, manifest, tmp_path):
    scoring = ["scoring.count=1", f"scoring.asr_model={whisper}", f"scoring.speaker_model={speaker_model}"]
    run = ["trainer.max_steps=3", "trainer.val_check_interval=1", "previews.vocoder=griffin-lim", "sampling.steps=1"]
    assert (
        run_train(manifest, tmp_path / "run", *scoring, *run, "text.language=en", "checkpoint.best_by=similarity") == 0
    )
    rows = read_metrics(tmp_path / "run")
    best = max(rows, key=lambda row: float(row["valid/similarity"]))
    assert all(row["valid/wer"] for row in rows)
    assert read_checkpoint(tmp_path / "run", "best")["global_step"] == int(best["step"])

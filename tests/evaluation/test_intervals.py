import numpy as np
import pytest

from f5_lightning.evaluation.bootstrap import UtteranceScores, estimate_metrics, estimate_paired_differences


def create_scores(word_errors=0, words=1, **fields):
    return UtteranceScores(
        language="en", word_errors=word_errors, words=words, character_errors=0, characters=1, **fields
    )


def test_the_interval_is_that_of_a_proportion():
    wer = estimate_metrics([create_scores(int(number < 80)) for number in range(400)])["wer"]
    margin = 1.96 * (0.2 * 0.8 / 400) ** 0.5
    assert [wer.low, wer.value, wer.high] == pytest.approx([0.2 - margin, 0.2, 0.2 + margin], abs=0.005)


def test_wer_is_pooled_over_words_and_also_averaged_over_utterances():
    estimates = estimate_metrics([create_scores(1, words=1), create_scores(0, words=9)])
    assert estimates["wer"].value == 0.1
    assert estimates["mean_wer"].value == 0.5


def test_a_paired_difference_has_the_interval_of_a_paired_t_test_where_the_two_intervals_overlap():
    random = np.random.default_rng(0)
    first = random.normal(0.7, 0.1, 200)
    gains = random.normal(0.005, 0.01, 200)
    baseline = [create_scores(similarity=similarity) for similarity in first]
    better = [create_scores(similarity=similarity) for similarity in first + gains]
    assert estimate_metrics(better)["similarity"].low < estimate_metrics(baseline)["similarity"].value
    difference = estimate_paired_differences(better, baseline)["similarity"]
    margin = 1.96 * gains.std() / 200**0.5
    assert [difference.low, difference.high] == pytest.approx([gains.mean() - margin, gains.mean() + margin], abs=2e-4)


def test_an_utterance_missing_from_one_system_is_excluded_from_both():
    difference = estimate_paired_differences(
        [create_scores(similarity=0.5), create_scores()], [create_scores(similarity=0.25), create_scores(similarity=1)]
    )
    assert difference["similarity"].value == 0.25
    assert "mos" not in difference

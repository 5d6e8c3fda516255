import pytest
from support import import_dependency

from f5_lightning.evaluation.word_errors import count_errors

import_dependency("whisper_normalizer")


@pytest.mark.parametrize(
    ("expected", "hypothesis", "language", "errors", "words"),
    [
        ("It costs one million dollars.", "It costs $1 billion.", "en", 1, 5),
        ("It costs one million dollars.", "It costs $1,000,000.", "en", 0, 5),
        ("It costs $1,000,000.", "it costs one billion dollars", "en", 1, 5),
        ("Mr. Lee won't pay twenty dollars!", "mister lee will not pay $20", "en", 0, 7),
        ("four seven one nine.", "4-7, 1 9", "en-GB", 0, 4),
        ("four seven one nine.", "4729", "en", 1, 4),
        ("four seven one nine.", "8888", "en", 4, 4),
        ("four seven one nine.", "", "en", 4, 4),
        ("In nineteen hundred and five, and not before.", "In 1905 and not before.", "en", 0, 8),
        ("One hundred and twenty men came on the third.", "120 men came on the 3rd.", "en", 0, 9),
        ("THE COLOUR I SAW WAS A MIX", "The color I saw was a mix.", "en", 0, 7),
        ("It’s late.", "It's late, late, late.", "en", 2, 3),
        ("Żółw ma 3 nogi.", "żółw ma trzy nogę", "pl", 1, 4),
        ("vier sieben eins", "471", "de", 0, 3),
        ("आज मौसम अच्छा है।", "आज मौसम अच्छी है", "hi", 1, 4),
        ("今天天气很好。", "今天天汽很好", "zh", 1, 6),
        ("今天天气很好。", "今天天氣很好", "zh", 0, 6),
        ("He left (as we knew) [pause 1] early.", "He left, as we knew, early.", "en", 0, 6),
    ],
)
def test_words_are_counted_as_they_are_spoken(expected, hypothesis, language, errors, words):
    counts = count_errors(expected, hypothesis, language)
    assert (counts.word_errors, counts.words) == (errors, words)

from collections import Counter
from random import Random

import pytest

from django_tickwheel.models.histogram import Histogram, in_bucket, shortest


@pytest.mark.parametrize("largest", [1, 255, 256, 70_000, 2**50])
def test_counts_of_any_size_survive_adding_and_storing(largest):
    chance, expected, text = Random(largest), Counter(), ""
    for _ in range(200):
        bucket, count = chance.choice([0, 1, 72, 73, 150, 455]), chance.choice([0, 1, largest])
        expected[bucket] += count
        text = f"{text} {in_bucket(bucket, count)}"
        text = shortest(text) if chance.random() < 0.3 else text
    assert Histogram(text).counts() == tuple(expected[bucket] for bucket in range(456))
    assert Histogram(shortest(text)) == Histogram(text) != Histogram()
    assert len(shortest(text).split()) <= 8


def test_a_percentile_is_the_bucket_that_reaches_its_share():
    histogram = Histogram(f"{in_bucket(72, 95)} {in_bucket(144, 5)}")
    assert [histogram.percentile(percent) for percent in (50, 95, 96)] == [953, 953, 953_162]
    assert Histogram(" ").counts() == ()
    assert Histogram().percentile(50) == 0

import math

import pytest

from bittrue.tasks.statistics import Means, Metrics, mcnemar, wilson


def paired(*counts):
    return mcnemar("top-1", *counts)


@pytest.mark.parametrize(
    ("hits", "samples", "wanted"),
    [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))],
)
def test_right_or_wrong_samples_get_wilsons_interval(hits, samples, wanted):  # Newcombe 1998, method 3
    estimate = Means(["right"], [n < hits for n in range(samples)]).estimates()["right"]
    assert estimate == (hits / samples, pytest.approx(wanted, abs=5e-5))


@pytest.mark.parametrize(("gained", "lost"), [(1, 7), (12, 2), (20, 20), (0, 1), (0, 0), (900, 1000)])
def test_right_or_wrong_samples_get_mcnemars_test(gained, lost):
    ours, theirs = zip(*[(1, 1)] * 50, *[(1, 0)] * gained, *[(0, 1)] * lost, *[(0, 0)] * 9, strict=True)
    test = Means(["right"], ours).compare(Means(["right"], theirs), "top-1")
    tail = sum(math.comb(gained + lost, n) for n in range(min(gained, lost) + 1)) / 2 ** (gained + lost)
    assert test.p_value == pytest.approx(min(2 * tail, 1))
    assert test.counts == {"both": 50, "gained": gained, "lost": lost, "neither": 9}


@pytest.mark.parametrize(
    ("table", "wanted"),
    [
        ((1, 1, 7, 12), (-0.5069, -0.0256)),  # Fagerland, Lydersen and Laake 2014, the airway example
        ((20, 12, 2, 16), (0.0562, 0.3292)),  # Newcombe 1998, method 10
    ],
)
def test_the_paired_interval_matches_published_values(table, wanted):
    assert paired(*table).interval == pytest.approx(wanted, abs=5e-5)


def test_the_sentence_says_whether_a_difference_is_real():
    assert "2.00 points below the baseline, and the difference is real" in paired(800, 5, 25, 170).sentence
    assert (
        "0.40 points above the baseline, which 1,000 samples cannot tell" in paired(800, 12, 8, 180).sentence
    )
    assert "equals" in paired(10, 0, 0, 0).sentence


def mean(values):
    return Metrics(lambda drawn: {"mean": sum(drawn) / len(drawn)}, values)


def resampled(ours, theirs):
    return mean(ours).compare(mean(theirs), "mAP")


def test_the_bootstrap_of_a_mean_is_near_the_exact_figures():
    ours, theirs = [1] * 800 + [1] * 10 + [0] * 30 + [0] * 160, [1] * 800 + [0] * 10 + [1] * 30 + [0] * 160
    estimate = mean(ours).estimates()["mean"]
    assert estimate == (0.81, pytest.approx(wilson(810, 1000), abs=0.005))
    drawn, exact = (
        resampled(ours, theirs),
        paired(800, 10, 30, 160),
    )
    assert drawn.interval == pytest.approx(exact.interval, abs=0.002)
    assert drawn.sentence.startswith("mAP is 2.00 points below the baseline, and the difference is real")


def test_a_bootstrap_finds_nothing_real_in_equal_models_or_in_two_samples():
    assert resampled([1, 0, 1], [1, 0, 1]).p_value == 1
    assert resampled([1, 1], [0, 0]).p_value == 0.5

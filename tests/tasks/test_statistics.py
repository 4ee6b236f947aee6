import pytest
from scipy import stats

from bittrue.tasks.statistics import Paired, Resampled, bootstrap, wilson


@pytest.mark.parametrize(
    ("hits", "samples"), [(0, 1), (1, 1), (0, 20), (81, 263), (1050, 1300), (50000, 50000)]
)
def test_the_interval_is_scipys(hits, samples):
    wanted = stats.binomtest(hits, samples).proportion_ci(method="wilson")
    assert wilson(hits, samples) == pytest.approx(tuple(wanted), abs=1e-12)


@pytest.mark.parametrize(("gained", "lost"), [(1, 7), (12, 2), (20, 20), (0, 1), (0, 40), (900, 1000)])
def test_the_paired_test_is_scipys(gained, lost):
    assert Paired(50, gained, lost, 9).p_value == pytest.approx(stats.binomtest(gained, gained + lost).pvalue)


@pytest.mark.parametrize(
    ("table", "wanted"),
    [
        ((1, 1, 7, 12), (-0.5069, -0.0256)),  # Fagerland, Lydersen and Laake 2014, the airway example
        ((20, 12, 2, 16), (0.0562, 0.3292)),  # Newcombe 1998, method 10
    ],
)
def test_the_paired_interval_matches_published_values(table, wanted):
    assert Paired(*table).interval == pytest.approx(wanted, abs=5e-5)


def test_the_sentence_says_whether_a_difference_is_real():
    assert "2.00 points below the baseline, and the difference is real" in Paired(800, 5, 25, 170).sentence
    assert (
        "0.40 points above the baseline, which 1,000 samples cannot tell" in Paired(800, 12, 8, 180).sentence
    )
    assert "equals" in Paired(10, 0, 0, 0).sentence


def resampled(ours, theirs):
    return Resampled.between(
        lambda rows: sum(ours[r] - theirs[r] for r in rows) / len(rows), len(ours), "mAP"
    )


def test_the_bootstrap_of_a_mean_is_near_the_exact_figures():
    ours, theirs = [1] * 800 + [1] * 10 + [0] * 30 + [0] * 160, [1] * 800 + [0] * 10 + [1] * 30 + [0] * 160
    estimate = bootstrap(lambda marks: {"mean": sum(marks) / len(marks)}, ours)["mean"]
    assert estimate == (0.81, pytest.approx(wilson(810, 1000), abs=0.005))
    drawn, exact = (
        resampled(ours, theirs),
        Paired(800, 10, 30, 160),
    )
    assert drawn.interval == pytest.approx(exact.interval, abs=0.002)
    assert drawn.sentence.startswith("mAP is 2.00 points below the baseline, and the difference is real")


def test_a_bootstrap_finds_nothing_real_in_equal_models_or_in_two_samples():
    assert resampled([1, 0, 1], [1, 0, 1]).p_value == 1
    assert resampled([1, 1], [0, 0]).p_value == 0.5

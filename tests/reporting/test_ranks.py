import numpy as np
import pandas as pd
import pytest

from lightning_rbm.reporting import ranks

# The rank totals of the MC-AE paper's Tables 3 and 7, by method and by set.
IMAGES = (
    [952, 749, 714.5, 772.5, 767, 168, 1109, 539, 659, 378, 295, 157],
    [884, 724, 755, 697, 703, 706, 722, 681, 727, 661],
)
UCI = (
    [717, 845, 747.5, 791, 784, 355, 478, 497, 604.5, 597, 546, 298],
    [740, 719, 751, 801, 693, 727, 763, 673, 718, 675],
)


@pytest.mark.parametrize(("totals", "statistic"), [(IMAGES, 78.55), (UCI, 26.59)])
def test_eq_28_on_the_papers_own_ranks(totals, statistic):
    assert ranks.aligned_ranks_statistic(*map(np.array, totals)) == pytest.approx(
        statistic, abs=0.01
    )


def test_aligned_ranks_ignore_how_hard_a_set_is():
    scores = pd.DataFrame({"a": [0.9, 0.4], "b": [0.8, 0.2], "c": [0.7, 0.0]})
    assert ranks.aligned_ranks_test(scores).mean_ranks.tolist() == [1.5, 3.5, 5.5]


def test_friedman_and_nemenyi_on_a_clear_order():
    scores = pd.DataFrame(np.tile([4, 3, 2, 1], (14, 1)), columns=list("abcd"))
    result = ranks.friedman_test(scores)
    assert result.mean_ranks.tolist() == [1, 2, 3, 4]
    assert result.statistic == pytest.approx(14 * 3)
    assert ranks.critical_difference(scores) == pytest.approx(1.25, abs=0.01)
    assert (ranks.nemenyi_p_values(scores)["a"] < 0.05).tolist() == [False, False, True, True]


def test_equal_methods_do_not_differ():
    scores = pd.DataFrame(np.ones((3, 3)))
    assert ranks.friedman_test(scores).p_value == ranks.aligned_ranks_test(scores).p_value == 1

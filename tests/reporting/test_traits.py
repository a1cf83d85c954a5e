import numpy as np

from lightning_rbm.reporting.traits import Choice

MEMBERS = np.arange(40)


def gender(own, others):
    values = np.r_[np.repeat([0, 1, np.nan], own), np.repeat([0, 1, np.nan], others)]
    return Choice("gender", values, np.ones(len(values)), ["man", "woman"])


def test_non_response_elsewhere_is_no_difference():
    summary = gender([20, 20, 0], [15, 15, 30]).summary(MEMBERS)
    assert (summary.mean, summary.overall_mean, summary.difference) == (0.5, 0.5, 0)
    assert (summary.typical, summary.overall_typical) == ("50%; 0% missing", "50%; 30% missing")


def test_a_cluster_is_described_by_those_who_answered_unless_most_did_not():
    summary = gender([5, 20, 15], [30, 30, 0]).summary(MEMBERS)
    assert (summary.column, summary.typical) == ("gender = woman", "80%; 38% missing")
    summary = gender([5, 5, 30], [30, 30, 0]).summary(MEMBERS)
    assert (summary.column, summary.typical) == ("gender = missing", "75%")

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score

from lightning_rbm.reporting import assessment
from lightning_rbm.reporting.assessment import ClassAnswers, NumberAnswers


def scores_with_margins(answers, groups):
    return assessment.Test(answers, groups, {}).scores()


def subjects(seed, n_subjects, n_rows=8):
    """Answers whose errors are mostly those of their subjects."""
    rng, groups = np.random.default_rng(seed), np.arange(n_subjects).repeat(n_rows)
    truth, error = rng.normal(size=(2, n_subjects))[:, groups]
    guess = truth + 0.7 * error + rng.normal(0, 0.2, len(groups))
    chances = 1 / (1 + np.exp(-guess))
    classes = ClassAnswers(np.c_[1 - chances, chances], (guess > 0) * 1, (truth > 0) * 1, 1)
    return classes, NumberAnswers(guess, np.c_[guess - 1.2, guess + 1.2], truth), groups


@pytest.mark.parametrize("kind", [0, 1], ids=["classes", "numbers"])
def test_a_margin_holds_the_score_of_all_subjects_about_95_times_in_100(kind):
    true, samples = subjects(0, 40_000, 2)[kind].scores(), (subjects(s, 60) for s in range(1, 151))
    found = [scores_with_margins(sample[kind], sample[2]) for sample in samples]
    names = [name for name in true if f"{name}_margin" in found[0]]
    assert len(names) == 3 + kind
    for name in names:
        errors, margins = np.transpose([(s[name] - true[name], s[f"{name}_margin"]) for s in found])
        assert (abs(errors) <= margins).mean() >= 0.9
        assert margins.mean() < 3 * errors.std()


def test_the_statistics_are_the_usual_scores():
    rng, rows = np.random.default_rng(0), np.arange(200)
    chances, labels = rng.dirichlet([1, 1, 1], 200).round(1), rng.integers(3, size=200)
    found = ClassAnswers(chances, chances.argmax(1), labels, None).statistics(rows)
    areas = [roc_auc_score(labels == own, chances[:, own]) for own in range(3)]
    assert found["roc_auc"].value == pytest.approx(np.mean(areas))
    balanced = balanced_accuracy_score(labels, chances.argmax(1))
    assert found["balanced_accuracy"].value == pytest.approx(balanced)
    numbers = subjects(0, 30)[1]
    assert numbers.scores()["r2"] == pytest.approx(r2_score(numbers.labels, numbers.predicted))


def test_a_perfect_score_on_few_rows_is_not_certain_and_one_group_has_no_margin():
    labels = np.arange(20) % 2
    answers = ClassAnswers(np.eye(2)[labels], labels, labels, 1)
    assert scores_with_margins(answers, np.arange(20))["accuracy_margin"] == pytest.approx(0.15)
    assert "accuracy_margin" not in scores_with_margins(answers, np.zeros(20))


def test_a_group_that_outweighs_the_others_widens_the_margin():
    labels = np.append(np.random.default_rng(0).normal(size=99), 1000)
    scores = scores_with_margins(
        NumberAnswers(0.2 * (labels > 9) * labels, None, labels), np.arange(100)
    )
    assert scores["r2_margin"] > scores["r2"] > 0.3

"""The rules of a table: those that are found in its rows, or those that the user gives."""

from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import islice

from lightning_rbm.errors import InputError, warn
from lightning_rbm.schema.formatting import as_percent
from lightning_rbm.schema.recodes import MAX_COLUMNS
from lightning_rbm.schema.rules.base import Rule
from lightning_rbm.schema.rules.blank import Blank
from lightning_rbm.schema.rules.determined import Determined
from lightning_rbm.schema.rules.gaps import find_gaps
from lightning_rbm.schema.rules.order import Order
from lightning_rbm.schema.rules.rule_set import KINDS, Rules
from lightning_rbm.schema.rules.sample import EXCEPTIONS, Sample
from lightning_rbm.schema.rules.sums import Sum

_MAX_OF_A_KIND = 100
_FORMS = (
    "'total = net + tax', 'opened <= closed', 'region follows from town' or 'loan is blank when "
    "housing is rents or owns'"
)


def fit_rules(sample: Sample, given: bool | Sequence[str], n_features: int) -> Rules:
    """Return the rules and the gaps of a `sample`.

    Args:
        sample: Training rows.
        given: Whether to find the rules, or the user's own.
        n_features: How many of the features are not the label, which is never left blank.
    """
    may_be_blank = [position for position in sample.columns if position < n_features]
    rules: list[Rule] = []
    if not isinstance(given, bool):
        rules = [_parse(text, sample) for text in given]
    elif given and len(sample.columns) <= MAX_COLUMNS:
        rules = _find(sample, may_be_blank)
    gaps = list(find_gaps(sample, may_be_blank, rules))
    return Rules(sample.wording.schema, rules, gaps)


def _find(sample: Sample, may_be_blank: list[int]) -> list[Rule]:
    sums = list(islice(Sum.find(sample), _MAX_OF_A_KIND))
    pairs = [set(rule.columns) for rule in sums]
    determined = [rule for rule in Determined.find(sample) if set(rule.columns) not in pairs]
    pairs += [set(rule.columns) for rule in determined]
    # A zero that one of those accounts for needs no rule of its own.
    targets = {rule.columns[0] for rule in determined}
    blanks = (
        rule
        for rule in Blank.find(sample, may_be_blank)
        if rule.nonzero is None or not (set(rule.columns) in pairs or rule.columns[0] in targets)
    )
    orders = (
        rule
        for rule in Order.find(sample)
        if set(rule.columns) not in pairs and not any(s.implies_order(*rule.columns) for s in sums)
    )
    chained = _without_cycles([*determined[:_MAX_OF_A_KIND], *islice(blanks, _MAX_OF_A_KIND)])
    # A sum of sums was found before them, and is computed after them.
    return [*chained, *reversed(sums), *islice(orders, _MAX_OF_A_KIND)]


def _without_cycles(rules: Iterable[Rule]) -> Iterator[Rule]:
    """Pass over a rule whose second column already follows from its first."""
    sources: dict[int, set[int]] = {}
    for rule in rules:
        target, source = rule.columns
        extended = sources | {target: {*sources.get(target, ()), source}}
        try:
            TopologicalSorter(extended).prepare()
        except CycleError:
            continue
        sources = extended
        yield rule


def _parse(text: str, sample: Sample) -> Rule:
    found = (kind.parse(" ".join(text.split()), sample) for kind in KINDS.values())
    rule = next(filter(None, found), None)
    if rule is None or len(set(rule.columns)) < 2:
        raise InputError(
            f"`rules`: {text!r} cannot be read. A rule names columns that the model reads, as in "
            f"{_FORMS}. The model reads a date only if it is named in `dates`."
        )
    if (share := rule.broken(sample.cells[:, rule.columns].T).mean()) > EXCEPTIONS:
        warn(f"The rule {text!r} is used, though {as_percent(share)} of the rows break it.")
    return rule

"""The rules of a table: those that are found in its rows, or those that the user gives."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import islice

from lightning_rbm.errors import InputError, warn
from lightning_rbm.schema.column import MAX_COLUMNS
from lightning_rbm.schema.formatting import as_percent
from lightning_rbm.schema.rules.base import Rule
from lightning_rbm.schema.rules.blank import Blank
from lightning_rbm.schema.rules.dependence import Dependence
from lightning_rbm.schema.rules.determined import Determined
from lightning_rbm.schema.rules.gaps import find_gaps
from lightning_rbm.schema.rules.order import Order
from lightning_rbm.schema.rules.rule_set import KINDS, Rules
from lightning_rbm.schema.rules.sample import EXCEPTIONS, Sample
from lightning_rbm.schema.rules.sums import Sum

_MAX_OF_A_KIND = 100
_KEYWORDS = ("follows", "from", "is", "blank", "exactly", "when", "or")
_FORMS = (
    "'total = net + tax', 'opened <= closed', 'region follows from town' or 'loan is blank "
    "exactly when housing is rents or owns'"
)


def fit_rules(sample: Sample, given: bool | Sequence[str], n_features: int) -> Rules:
    """Find or parse the rules, and model the missing values that they do not explain.

    `given` is whether to find the rules, or the user's own. Features past the first `n_features`
    are the label, which is never left blank.
    """
    may_be_blank = [position for position in sample.columns if position < n_features]
    dependence = Dependence(sample)
    rules: list[Rule] = []
    if not isinstance(given, bool):
        rules = [_parse(text, sample) for text in given]
    elif given and len(sample.columns) <= MAX_COLUMNS:
        rules = _find(dependence, may_be_blank)
    blanks = [r for r in rules if isinstance(r, Blank) and r.nonzero is None]
    targets = [rule.columns[0] for rule in blanks]
    rules = [r.with_blanks(sample, targets) if isinstance(r, Sum) else r for r in rules]
    gaps = list(find_gaps(dependence, may_be_blank, blanks))
    return Rules(sample.wording.schema, rules, gaps)


def _find(dependence: Dependence, may_be_blank: list[int]) -> list[Rule]:
    sample = dependence.sample
    sums = list(islice(Sum.find(sample), _MAX_OF_A_KIND))
    pairs = [set(rule.columns) for rule in sums]
    determined = [rule for rule in Determined.find(sample) if set(rule.columns) not in pairs]
    pairs += [set(rule.columns) for rule in determined]
    # A zero that one of those accounts for needs no rule of its own.
    targets = {rule.columns[0] for rule in determined}
    blanks = (
        rule
        for rule in Blank.find(dependence, may_be_blank)
        if rule.nonzero is None or not (set(rule.columns) in pairs or rule.columns[0] in targets)
    )
    orders = (
        rule
        for rule in Order.find(sample)
        if set(rule.columns) not in pairs and not any(s.implies_order(*rule.columns) for s in sums)
    )
    chained = _in_order([*determined[:_MAX_OF_A_KIND], *islice(blanks, _MAX_OF_A_KIND)])
    # A sum of sums was found before them, and is computed after them.
    return [*chained, *reversed(sums), *islice(orders, _MAX_OF_A_KIND)]


def _in_order(rules: Iterable[Rule]) -> list[Rule]:
    """Sort the rules so that a column is set before it is used, and drop any that form a cycle."""
    sources: dict[int, set[int]] = {}
    kept, order = [], []
    for rule in rules:
        target, source = rule.columns
        extended = sources | {target: {*sources.get(target, ()), source}}
        with suppress(CycleError):
            order, sources = list(TopologicalSorter(extended).static_order()), extended
            kept.append(rule)
    # A cell that must be blank gets no value from another rule.
    return sorted(kept, key=lambda r: (order.index(r.columns[0]), not isinstance(r, Blank)))


def _parse(text: str, sample: Sample) -> Rule:
    found = (kind.parse(" ".join(text.split()), sample) for kind in KINDS.values())
    rule = next(filter(None, found), None)
    if rule is None or len(set(rule.columns)) < 2:
        rest = re.sub(sample.wording.pattern(text), " ", text, flags=re.IGNORECASE)
        unknown = [w for w in re.findall(r"[^\W\d]\w*", rest) if w.lower() not in _KEYWORDS]
        cause = f"The model reads no column {unknown[0]!r}. " if unknown else ""
        raise InputError(
            f"`rules`: {text!r} cannot be read. {cause}A rule relates columns, as in {_FORMS}. The "
            "model reads a date only if it is named in `dates`."
        )
    if (share := rule.broken(sample.cells[:, rule.columns].T).mean()) > EXCEPTIONS:
        warn(f"The rule {text!r} is used, though {as_percent(share)} of the rows break it.")
    return rule

"""A column of whole numbers is described in whole numbers."""

import numpy as np
import torch

from lightning_rbm import RBMDataModule
from lightning_rbm.reporting.marginals import marginals
from lightning_rbm.reporting.traits import Quantity
from lightning_rbm.schema.fitting import fit_schema
from lightning_rbm.schema.formatting import as_date


def test_quartiles_are_whole_although_rare_values_are_blurred():
    values, members = np.arange(120.0) // 3, np.arange(30)
    summary = Quantity("age", values, np.ones(120)).summary(members)
    assert (summary.typical, summary.overall_typical) == ("4 (3 to 7)", "19 (9 to 29)")
    dates = Quantity("day", values, np.ones(120), as_date).summary(members)
    assert dates.typical == "1970-01-05 (1970-01-04 to 1970-01-08)"


def test_no_range_lies_between_two_whole_numbers():
    counts = np.append(np.arange(1000.0) % 4, np.arange(10, 22))[:, None]
    data = RBMDataModule(counts)
    schema = fit_schema(data.source, data.columns, np.arange(len(counts)), "auto")
    (column,) = marginals(schema, torch.tensor(counts), torch.tensor(counts))
    assert column["levels"] == ["under 1", "1 to 2", "2 to 3", "3 or more"]

import numpy as np

from lightning_rbm import RBMDataModule
from lightning_rbm.io.table import as_table
from lightning_rbm.schema.fitting import fit_schema
from lightning_rbm.schema.scaler import Scaler, input_tensor


def schema_of(rows, scaling="auto", units="auto", column_types=None, **options):
    data = RBMDataModule(rows, scaling=scaling, **options)
    everyone = np.arange(data.source.n_rows)
    return fit_schema(data.source, data.columns, everyone, units, column_types=column_types)


def visible(schema, rows):
    features = schema.encode(as_table(rows))["all"]
    return Scaler(schema.views[0])(input_tensor(features))[0].numpy()

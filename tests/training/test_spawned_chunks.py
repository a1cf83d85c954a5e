import subprocess
import sys

import pytest

# Workers import this file again, and so read the table in chunks too.
PROGRAM = """
import lightning, pandas as pd
from lightning_rbm import MCAE, RBMDataModule
from lightning_rbm.schema import source

source.LARGE_CELLS = source.SAMPLE_CELLS = 400
if __name__ == "__main__":
    model, data = MCAE(3, epochs=2, seed=0), RBMDataModule("shop.parquet", "label")
    model.prepare_to_fit(data)  # As the command does, which opens the scratch file.
    assert model.data.source.is_large
    options = {"devices": 2, "strategy": "ddp_spawn", "logger": False, "accelerator": "cpu"}
    lightning.Trainer(**options).fit(model, data)
    assert model.scores["nmi"] > 0.9
    assert len(set(model.encoder.predict(pd.read_parquet("shop.parquet")))) == 3
"""


@pytest.mark.system
def test_ddp_spawn_fits_a_table_that_is_read_in_chunks(shop, tmp_path):
    shop.to_parquet(tmp_path / "shop.parquet")
    (tmp_path / "program.py").write_text(PROGRAM)
    subprocess.run([sys.executable, "program.py"], cwd=tmp_path, check=True, timeout=300)

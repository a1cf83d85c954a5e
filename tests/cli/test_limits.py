"""Input past a limit is refused by a process that could not hold it, nor has the time to try."""

import gzip
import multiprocessing
import re
import struct
import sys
import zipfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse
from scipy.io import savemat

from lightning_rbm.cli import main, training  # noqa: F401  (imported before any cap)
from lightning_rbm.data import storage
from lightning_rbm.io import table

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

MORE_BYTES, CPU_SECONDS = 700 * 2**20, 60


def packed_text(path):
    path.write_bytes(gzip.compress(b"1,2\n" * 2**22) * 200)


def packed_sheet(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/worksheets/sheet1.xml", "<worksheet/>")
        book.filelist[0].file_size = 3 * 2**30


def packed_matlab(path):
    savemat(path, {})
    matrix = zlib.compress(struct.pack("<II", 14, 3 * 2**30) + bytes(2**20))
    path.write_bytes(path.read_bytes() + struct.pack("<II", 15, len(matrix)) + matrix)


def hollow_array(*shape):
    return lambda path: np.lib.format.open_memmap(path, "w+", np.uint8, shape)


def hollow_matrix(*shape):
    return lambda path: sparse.save_npz(path, sparse.coo_array(([1.0], ([0], [0])), shape))


def many_views(path):
    savemat(path, {f"view{n}": np.eye(3) for n in range(65)})


FILES = {
    "text.csv.gz": (packed_text, "limit of 1 GiB"),
    "sheet.xlsx": (packed_sheet, "limit of 1 GiB"),
    "packed.mat": (packed_matlab, "limit of 1 GiB"),
    "views.mat": (many_views, "65 views, and 64 is the limit"),
    "wide.csv": (lambda path: path.write_text("a," * 3_000_000), "1,000,000 is the limit"),
    "wide.npy": (hollow_array(1000, 2_000_000), "1,000,000 is the limit"),
    "long.npy": (hollow_array(10**9, 2), "200,000,000 is the limit"),
    "wide.npz": (hollow_matrix(5, 10**11), "1,000,000 is the limit"),
    "long.npz": (hollow_matrix(10**11, 5), "200,000,000 is the limit"),
}


@pytest.fixture
def refused_under_caps(store, capfd):
    def capped(args):
        import resource

        held = 1024 * int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        resource.setrlimit(resource.RLIMIT_DATA, (held + MORE_BYTES,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
        main(["fit", "-c", "cluster", *args])

    def refused_under_caps(*args, status=2):
        process = multiprocessing.get_context("fork").Process(target=capped, args=[args])
        process.start()
        process.join()
        message = capfd.readouterr().err
        assert (process.exitcode, "Traceback" in message) == (status, False), message
        return message

    return refused_under_caps


@pytest.mark.system
@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit(refused_under_caps, name):
    write, cause = FILES[name]
    write(Path(name))
    assert cause in refused_under_caps(f"--data.path={name}")
    Path(name).unlink()


@pytest.mark.system
def test_a_model_past_the_limit(refused_under_caps, shop_file):
    data = f"--data.path={shop_file}", "--data.label=label"
    message = refused_under_caps(*data, "--model.hidden_sizes=[50000,50000]")
    assert "500,000,000 is the limit" in message


@pytest.mark.system
def test_a_fit_within_the_limits_that_runs_out_of_memory(refused_under_caps, shop_file):
    options = f"--data.path={shop_file}", "--data.label=label", "--model.hidden_sizes=[20000,20000]"
    assert "not enough memory" in refused_under_caps(*options, status=1)


def test_a_parquet_file_of_too_many_rows(refused, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 99)
    parquet.write_table(pa.table({"a": range(100)}), "long.parquet")
    assert "100 rows, and 99 is" in refused("fit", "-c", "cluster", "--data.path=long.parquet")


def test_a_large_table_on_a_full_disk(refused, monkeypatch):
    monkeypatch.setattr("lightning_rbm.schema.source.LARGE_CELLS", 10)
    monkeypatch.setattr(storage, "TemporaryFile", partial(open, "/dev/full", "wb"))
    np.save("rows.npy", np.eye(50))
    assert "Set TMPDIR" in refused("fit", "-c", "cluster", "--data.path=rows.npy")

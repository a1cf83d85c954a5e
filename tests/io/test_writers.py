import os
import stat

import pandas as pd

from lightning_rbm.io.writers import write_table

FRAMES = [pd.DataFrame({"code_1": [0.5]})]
TEXT = "code_1\n0.5\n"


def test_an_output_keeps_its_link_and_its_permissions(tmp_path):
    (file := tmp_path / "private.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(file)
    write_table(FRAMES, link)
    assert (link.is_symlink(), file.read_text()) == (True, TEXT)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_table(FRAMES, pipe)
    assert (os.read(reader, 100).decode(), pipe.is_fifo()) == (TEXT, True)
    os.close(reader)

from itertools import chain

import pytest

from lightning_rbm.io.matrices import concatenated


@pytest.mark.parametrize("count", [1, 4, 17, 255])
def test_parts_are_joined_in_order_and_few_are_kept(count):
    def join(parts):
        assert len(parts) <= 12
        return list(chain(*parts))

    assert concatenated(([n] for n in range(count)), join) == list(range(count))

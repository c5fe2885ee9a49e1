"""The poolers on PyTorch. `cpu:0` takes the path that a GPU takes."""

import numpy as np
import pytest

from slidelake.models.pooling import blocks
from slidelake.models.pooling.h2t import H2T
from slidelake.models.pooling.optimal_transport import OptimalTransport
from slidelake.models.pooling.panther import Panther
from slidelake.models.pooling.protocount import ProtoCount
from tests import formulas


@pytest.mark.parametrize("tiles", [1, 700])
@pytest.mark.parametrize("device", ["cpu:0", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_device_follows_the_formulas(device, tiles, monkeypatch):
    monkeypatch.setattr(blocks, "_DEVICE_VALUES", 30 * 128)
    bag, prototypes = (values + 100 for values in formulas.mixture(tiles, 128, spread=0.2))
    bag.flags.writeable = False
    vector, q = formulas.panther(bag, prototypes, 3, 10.0, 0.1)
    for ours, expected in [
        (Panther(prototypes)(bag, device), formulas.panther(bag, prototypes)[0]),
        (Panther(prototypes, 3, 10.0, 0.1)(bag, device), vector),
        (Panther(prototypes, 3, 10.0, 0.1).assign(bag, device), q),
        (H2T(prototypes)(bag, device), formulas.h2t(bag, prototypes)),
        (ProtoCount(prototypes)(bag, device), formulas.protocount(bag, prototypes)),
        (OptimalTransport(prototypes)(bag, device), formulas.transport(bag, prototypes)),
    ]:
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-6)

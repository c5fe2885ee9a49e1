import os
import pickle

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from slidelake.errors import RefusedError
from slidelake.lake.foreign.prototypes import read_prototypes
from tests.foreign import npy, pt, values

PROTOTYPES = values(4, 6)


def pickled(folder, saved, protocol=4):
    (path := folder / "prototypes_c4.pkl").write_bytes(pickle.dumps(saved, protocol))
    return path


@pytest.mark.parametrize("protocol", range(2, 6))
@pytest.mark.parametrize("saved", [PROTOTYPES[None], np.asfortranarray(PROTOTYPES, np.float64)])
def test_the_authors_pickle_is_read_in_every_protocol(tmp_path, saved, protocol):
    assert np.array_equal(read_prototypes(str(pickled(tmp_path, {"prototypes": saved}, protocol))), PROTOTYPES)


def test_arrays_and_state_dicts_are_read(tmp_path):
    state = {"panther.priors.V_": torch.ones(4, 6), "panther.priors.m": torch.from_numpy(PROTOTYPES)}
    save_file({"panther.priors.m": PROTOTYPES}, tmp_path / "m.safetensors")
    for path in (npy(tmp_path / "p.npy", PROTOTYPES[None]), pt(tmp_path / "s.pth", state), tmp_path / "m.safetensors"):
        assert np.array_equal(read_prototypes(str(path)), PROTOTYPES)


def test_what_a_pickle_names_is_never_called(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for path in (pickled(tmp_path, {"prototypes": Maker()}), pt(tmp_path / "s.pt", {"prototypes": Maker()})):
        with pytest.raises(RefusedError, match=r"mkdir.*never run"):
            read_prototypes(str(path))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"centres": PROTOTYPES}, "holds 'centres'"),
        ({"prototypes": PROTOTYPES[0]}, r"shape \[6\]"),
        ({"prototypes": np.stack([PROTOTYPES] * 2)}, r"shape \[2, 4, 6\]"),
        ({"prototypes": PROTOTYPES.astype(object)}, "does not hold numbers"),
        ("text", "not an array"),
    ],
)
def test_other_contents_are_refused(tmp_path, saved, message):
    with pytest.raises(RefusedError, match=message):
        read_prototypes(str(pickled(tmp_path, saved)))


def test_a_missing_or_cut_file_is_refused(tmp_path):
    path = pickled(tmp_path, {"prototypes": PROTOTYPES})
    for length in (200, 20, 0):
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(RefusedError, match="damaged or cut short"):
            read_prototypes(str(path))
    with pytest.raises(RefusedError, match="There is no file"):
        read_prototypes(str(tmp_path / "none.pkl"))

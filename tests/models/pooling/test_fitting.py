import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from slidelake.errors import RefusedError
from slidelake.models import saving
from slidelake.models.pooling.fitting import KINDS, PantherSettings, fit_pooler, sample_size, settings_of
from slidelake.models.pooling.prototypes import check_prototypes
from slidelake.models.seen import Seen
from slidelake.models.slide_model import SlideModel
from slidelake.steps.settings import read_settings
from tests import formulas


@pytest.mark.parametrize("offset", [0, 10_000])
def test_k_means_finds_separate_clusters_and_the_seed_decides(offset):
    tiles, centres = (values + offset for values in formulas.mixture(2000, 16, 4, spread=50))
    first, again = (fit_pooler("panther", tiles, PantherSettings(4), 2**32 - 1).prototypes for _ in range(2))
    assert formulas.distances(centres, first).min(1).max() < 0.5
    assert_array_equal(first, again)
    assert not np.array_equal(*(fit_pooler("panther", tiles, PantherSettings(), seed).prototypes for seed in (0, 1)))


@pytest.mark.parametrize(("kind", "length"), list(zip(KINDS, (8, 16 * 17, 16 * 8, 16 * 8, 16), strict=True)))
def test_each_kind_pools_the_same_once_it_is_saved_and_loaded(kind, length, tmp_path):
    tiles, _ = formulas.mixture(300, 8)
    settings = settings_of(kind)()
    pooler = fit_pooler(kind, tiles, settings, 0)
    saving.save(SlideModel({}, 8, pooler, Seen.of()), tmp_path)
    assert (pooler(tiles).shape, pooler(tiles).dtype) == ((length,), np.float32)
    assert_array_equal(saving.load(tmp_path).pooler(tiles), pooler(tiles))
    assert (sample_size(settings) == 0) == (kind == "mean")


def test_as_many_distinct_tiles_as_prototypes_are_enough():
    tiles, _ = formulas.mixture(16, 8)
    for sample in (tiles, np.repeat(tiles, [500, *[1] * 15], axis=0)):
        assert formulas.distances(tiles, fit_pooler("h2t", sample, PantherSettings(), 0).prototypes).min(1).max() < 1e-3


@pytest.mark.parametrize(
    ("tiles", "message"),
    [
        (np.eye(3), "the sample has 3"),
        (np.tile(np.eye(2), (100, 1)), "the sample has 2"),
        (np.zeros((100, 2)), "the sample has 1"),
        (np.diag([1, 2, 3, np.nan]), "NaN"),
        (np.diag([1, 2, 3, np.inf]), "infinite"),
        (np.repeat(np.diag([0, 5, 5, 5]), 50, axis=0), "all zeros"),
    ],
)
def test_degenerate_tiles_are_refused(tiles, message):
    with pytest.raises(RefusedError, match=message):
        fit_pooler("panther", tiles.astype(np.float32), PantherSettings(4), 0)


def test_two_prototypes_that_differ_by_rounding_are_refused():
    with pytest.raises(RefusedError, match="0 and 2 from there are the same"):
        check_prototypes(np.float32([[1, 2], [5, 1], [1.0000001, 2]]), "there", "")


@pytest.mark.parametrize("setting", ["prototypes=0", "tau=0", "tau=nan", "epsilon=inf", "em_steps=-1", "k=5"])
def test_a_setting_out_of_range_is_refused(setting):
    with pytest.raises(RefusedError, match=setting.partition("=")[0]):
        read_settings(setting, settings_of("panther"))


def test_pooling_on_the_cpu_imports_neither_pytorch_nor_faiss():
    script = """
import sys, numpy
from slidelake.models.pooling import fitting
for pooler in (fitting.Mean(), fitting.Panther(numpy.eye(2))):
    pooler(numpy.eye(2))
assert not {"torch", "faiss"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)

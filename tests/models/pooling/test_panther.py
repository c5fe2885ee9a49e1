import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from slidelake.models.pooling.panther import Panther
from tests import formulas
from tests.data import real

SETTINGS = {"default": (), "scripts": (1, 1.0, 1.0), "constructor": (3, 10.0, 0.1)}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("bag", ["bag0", "bag1", "bag2"])
def test_it_equals_the_authors_code(bag, setting):
    saved = load_file(real("reference/panther.safetensors"))
    panther, tiles = Panther(saved["weights/panther.priors.m"], *SETTINGS[setting]), saved[f"input/{bag}"]
    flat, q, labels = (saved[f"output/{bag}/{setting}/{name}"] for name in ("flat", "q", "labels"))
    assert_allclose(panther(tiles), flat.ravel(), rtol=2e-4, atol=2e-4)
    assert_allclose(panther.assign(tiles), q.reshape(len(tiles), -1), rtol=1e-3, atol=1e-3)
    assert_array_equal(panther.assign(tiles).argmax(1), labels.ravel())


@pytest.mark.parametrize(
    ("tau", "epsilon", "expected"),
    [
        (1, 1, "0.560524 0.439476 0.262196 0.297640 1.941024 2.275057 0.491388 0.804330 1.585845 0.890806"),
        (0.001, 0.1, "0.624938 0.375062 0.399840 0.399840 2.000000 2.666223 0.240008 0.639848 1.998734 0.222437"),
    ],
)
def test_four_tiles_give_the_values_of_the_formulas(tau, epsilon, expected):
    vector = Panther(np.float32([[0, 0], [2, 2]]), 1, tau, epsilon)(np.float32([[0, 0], [1, 0], [0, 2], [3, 3]]))
    assert_allclose(vector, np.float64(expected.split()), atol=1e-6)


def test_the_vector_is_in_blocks_and_a_token_is_one_prototypes_share_mean_and_variance():
    bag, prototypes = formulas.mixture(500, 1024)
    panther = Panther(prototypes)
    vector = panther(bag)
    assert (vector.shape, vector.dtype) == ((32_784,), np.float32)
    assert_allclose(vector, formulas.panther(bag, prototypes)[0], rtol=1e-4, atol=1e-5)
    [tokens] = panther.tokens(vector[None])
    assert tokens.shape == (16, 2049)
    assert_array_equal(tokens[3], [vector[3], *vector[16 + 3 * 1024 :][:1024], *vector[16 + 19 * 1024 :][:1024]])
    assert_array_equal(panther.shares(vector[None]), [vector[:16]])


@given(
    st.sampled_from([1, 2, 17, 700, 4000]),
    st.sampled_from([1, 5, 64]),
    st.integers(1, 6),
    st.sampled_from([(1, 0.001, 0.1), (1, 1.0, 30.0), (3, 10.0, 0.1), (2, 0.001, 5.0)]),
    st.integers(0, 1000),
)
def test_any_bag_in_any_order_follows_the_formulas(tiles, dimension, count, setting, seed):
    bag, prototypes = formulas.mixture(tiles, dimension, count, seed)
    panther, given_bag = Panther(prototypes, *setting), bag.copy()
    vector, q = formulas.panther(bag, prototypes, *setting)
    assert_allclose(panther(bag), vector, rtol=2e-4, atol=2e-4)
    assert_allclose(panther(bag[::-1]), vector, rtol=2e-4, atol=2e-4)
    assert_allclose(panther.assign(bag), q, atol=1e-3)
    assert (panther(bag)[-count * dimension :] > 0).all()
    assert_array_equal(bag, given_bag)


def test_one_tile_collapses_and_leaves_the_other_prototypes_at_their_prior():
    bag, prototypes = formulas.mixture(200, 64)
    panther = Panther(prototypes)
    vectors = np.stack([panther(bag[:1]), panther(bag)])
    unused = np.arange(16) != panther.assign(bag[:1]).argmax()
    prior = np.c_[np.full(16, 0.001 / 1.016), prototypes, np.full_like(prototypes, 0.1)]
    assert_allclose(panther.tokens(vectors)[0, unused], prior[unused], rtol=1e-5, atol=1e-7)
    assert panther.collapsed(vectors).tolist() == [True, False]
    assert not Panther(prototypes[:1]).collapsed(Panther(prototypes[:1])(bag)[None]).any()


def test_200_000_tiles_lose_no_digits_and_are_never_copied():
    bag, prototypes = formulas.mixture(200_000, 32, 4)
    tracemalloc.start()
    vector = Panther(prototypes)(bag)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < bag.nbytes / 10
    assert_allclose(vector, formulas.panther(bag, prototypes)[0], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("tiles", [1, 5000])
@pytest.mark.parametrize("prototypes_follow", [True, False])
def test_a_large_offset_costs_the_variances_no_digits(tiles, prototypes_follow):
    bag, prototypes = formulas.mixture(tiles, 64, 4)
    bag, prototypes = bag + 10_000, prototypes + 10_000 * prototypes_follow
    assert_allclose(Panther(prototypes)(bag), formulas.panther(bag, prototypes)[0], rtol=1e-4)


def test_identical_tiles_have_a_positive_variance():
    _, prototypes = formulas.mixture(1, 64, 4, spread=100)
    assert (Panther(prototypes, em_steps=3)(np.repeat(prototypes, 2000, axis=0))[-4 * 64 :] > 0).all()

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from safetensors.numpy import load_file
from scipy.optimize import linear_sum_assignment

from slidelake.models.pooling.h2t import H2T
from slidelake.models.pooling.optimal_transport import OptimalTransport, sinkhorn
from slidelake.models.pooling.protocount import ProtoCount
from tests import formulas
from tests.data import real

BAGS = st.builds(
    formulas.mixture, st.sampled_from([1, 3, 60, 2500]), st.sampled_from([2, 64]), st.integers(1, 5), st.integers(0, 99)
)


@pytest.mark.parametrize("bag", ["bag0", "bag1", "bag2"])
@pytest.mark.parametrize(("method", "name"), [(H2T, "h2t"), (ProtoCount, "protocount")])
def test_they_equal_the_authors_code(bag, method, name):
    saved = load_file(real("reference/panther.safetensors"))
    vector = method(saved["weights/panther.priors.m"])(saved[f"input/{bag}"])
    assert_allclose(vector, saved[f"output/{bag}/{name}"].ravel(), rtol=1e-5, atol=1e-5)


@given(BAGS, st.sampled_from([0, 1000]))
def test_h2t_and_protocount_follow_their_definitions(mixture, offset):
    bag, prototypes = (values + offset for values in mixture)
    assert_allclose(H2T(prototypes)(bag), formulas.h2t(bag, prototypes), atol=1e-5)
    assert_allclose(ProtoCount(prototypes)(bag), formulas.protocount(bag, prototypes), atol=1e-6)


def test_a_tile_of_zeros_gives_h2t_no_nan():
    bag, prototypes = formulas.mixture(10, 8, 3)
    bag[0] = 0
    assert np.isfinite(H2T(prototypes)(bag)).all()


@given(BAGS, st.sampled_from([0.001, 0.1, 3.0]), st.sampled_from([1, 10, 23]))
def test_transport_equals_sinkhorn_with_every_step_in_the_log_domain(mixture, epsilon, steps):
    bag, prototypes = mixture
    vector = OptimalTransport(prototypes, epsilon, steps)(bag)
    assert_allclose(vector, formulas.transport(bag, prototypes, epsilon, steps), rtol=1e-3, atol=1e-3)


def test_with_little_entropy_the_plan_is_the_cheapest_assignment():
    costs = np.random.default_rng(0).random((6, 6))
    assert_allclose(sinkhorn(-costs / 0.002, 5000), np.eye(6)[linear_sum_assignment(costs)[1]], atol=0.01)


def test_mass_goes_to_the_near_prototype_even_where_the_kernel_underflows():
    prototypes = np.float32([[0, 1000], [1000, 0], [-1000, -1000]])
    bag = np.repeat(prototypes, 5, axis=0) + np.float32([100, 0])
    assert_allclose(OptimalTransport(prototypes)(bag).reshape(3, 2), bag[::5], atol=1e-3)

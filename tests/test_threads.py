"""BLAS has one thread inside our graphs, and the user's own number after them."""

import numpy as np
import pymc as pm
import pytest
from conftest import sample
from threadpoolctl import threadpool_info, threadpool_limits

import kohmodels as km


def counts():
    return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]


@pytest.mark.skipif(not counts(), reason="this BLAS has no threads to control")
def test_two_chains_confine_blas_and_leave_it_as_it_was():
    x, inside = np.linspace(0, 1, 8), []

    def simulator(x, theta):
        inside.extend([] if inside else [min(counts())])
        return theta * x

    box = km.BlackBox(simulator, jacobian=lambda x, theta: {"theta": x})
    problem = km.Problem(box, x, x**2, {"theta": pm.Normal.dist()}, noise=0.1)
    model = km.gp_discrepancy(problem, km.kernels.Matern52(0.2, 0.5))
    with threadpool_limits(2, "blas"):
        before, function = counts(), model.compile_logp()
        inside.clear()
        function({model.value_vars[0].name: np.array(0.123)})
        assert inside == [1]
        assert counts() == before
        sample(model, cores=2, tune=30, draws=30)
        assert counts() == before

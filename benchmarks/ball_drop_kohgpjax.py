# /// script
# requires-python = "==3.12.*"
# dependencies = ["kohgpjax==0.4.2", "numpyro==0.19.0"]
# ///
"""KOH-GPJax's side of ball_drop.py. It reads the data from an .npz file, and writes draws to it."""

import os

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
os.environ["JAX_ENABLE_X64"] = "1"

import sys
import time

import gpjax as gpx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from kohgpjax.dataset import KOHDataset
from kohgpjax.kohmodel import KOHModel
from kohgpjax.parameters import ModelParameters, ParameterPrior
from numpyro.infer.hmc import hmc

SEEDS, CHAINS, TUNE, DRAWS = 2, 2, 400, 1000


def kernel(values):
    lengths = jnp.array(list(values["lengthscales"].values()))
    variance = values["variances"]["sd"] ** 2
    return gpx.kernels.RBF(list(range(len(lengths))), lengthscale=lengths, variance=variance)


class BallDrop(KOHModel):
    def k_eta(self, values):
        return kernel(values["eta"])

    def k_delta(self, values):
        return kernel(values["delta"])

    def k_epsilon(self, values):
        return gpx.kernels.White([0, 1], variance=values["epsilon"]["variances"]["sd"] ** 2)


def group(sd, columns):
    lengths = {f"x_{i}": ParameterPrior(dist.LogNormal(0.0, 0.7)) for i in range(columns)}
    return {"variances": {"sd": ParameterPrior(dist.HalfNormal(sd))}, "lengthscales": lengths}


def main(path):
    runs, field = (np.load(path)[name] for name in ("runs", "field"))
    start = time.process_time()
    # Inputs and C go to the unit cube, and the times are standardised.
    low, span = runs.min(axis=0), np.ptp(runs, axis=0)
    low[-1], span[-1] = runs[:, -1].mean(), runs[:, -1].std()
    runs, field = (runs - low) / span, (field - low[[0, 1, 3]]) / span[[0, 1, 3]]
    data = [gpx.Dataset(jnp.array(t[:, :-1]), jnp.array(t[:, -1:])) for t in (field, runs)]
    parameters = ModelParameters(
        {
            "thetas": {"theta_0": ParameterPrior(dist.Uniform(0.0, 1.0))},
            "eta": group(3.0, 3),
            "delta": group(1.0, 2),
            "epsilon": group(0.1, 0),
        }
    )
    potential = BallDrop(parameters, KOHDataset(*data)).get_KOH_neg_log_pos_dens_func()
    initial, step = hmc(potential, algo="NUTS")

    def chain(key):
        def advance(state, _):
            state = step(state)
            return state, (state.z, state.diverging)

        state = initial(jnp.zeros(parameters.n_params), TUNE, dense_mass=True, rng_key=key)
        return [kept[TUNE:] for kept in jax.lax.scan(advance, state, length=TUNE + DRAWS)[1]]

    keys = jax.random.split(jax.random.PRNGKey(0), SEEDS * CHAINS)
    compiled = jax.jit(chain).lower(keys[0]).compile()
    compiling, start = time.process_time() - start, time.process_time()
    draws, diverging = map(np.array, zip(*map(compiled, keys), strict=True))
    seconds = (time.process_time() - start) / SEEDS
    theta = parameters.constrain_and_unflatten_sample(list(draws.T))["thetas"]["theta_0"]
    np.savez(
        path,
        draws=draws.reshape(SEEDS, CHAINS, DRAWS, -1),
        C=low[2] + span[2] * theta,
        seconds=seconds,
        compiling=compiling,
        divergences=diverging.mean(),
    )


if __name__ == "__main__":
    main(sys.argv[1])

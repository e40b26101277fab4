"""The error and the cost of the estimators of the evidence, on problems with known answers.

python benchmarks/evidence.py [bridge | estimators | cost | loo]
"""

import timing  # noqa: F401  # isort: skip

import logging
import sys
import time
import warnings
from pathlib import Path

import arviz as az
import numpy as np
import nutpie
import pymc as pm

import kohmodels as km
from kohmodels.examples import simple_machine

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from conjugate import Regression

METHODS = ["bridge", "importance", "smc", "laplace", "monte_carlo", "harmonic"]
KNOWN = {"plain": (), "pinned": simple_machine.CONSTRAINTS[:2]}
KNOWN["constrained"] = simple_machine.CONSTRAINTS
# At n = 61 with θ's prior density taken as 1, by quadrature over the three scales.
EXACT = {"plain": 179.22, "constrained": 181.30}


def machine(variant):
    priors, noise = {"theta": pm.Uniform.dist(-1, 2)}, simple_machine.noise_prior()
    problem = km.Problem(simple_machine.simulator, *simple_machine.data(), priors, noise)
    return km.gp_discrepancy(problem, simple_machine.kernel(), KNOWN[variant])


def case(name):
    """Return a model and its log evidence, given a number of unknowns or a variant of the GP."""
    if name in EXACT:
        return machine(name), EXACT[name] - np.log(3)
    regression = Regression(int(name))
    return regression.model(), regression.log_evidence


def fits(model, count):
    compiled = nutpie.compile_pymc_model(model)
    options = {"chains": 2, "cores": 1, "tune": 400, "progress_bar": False}
    return [nutpie.sample(compiled, seed=seed, **options) for seed in range(count)]


def study(label, model, exact, fits, method):
    km.evidence(model, fits[0], method=method, draws=100)  # Fills the compiler's cache.
    start = time.process_time()
    found = [km.evidence(model, f, method=method, random_seed=s) for s, f in enumerate(fits)]
    seconds = (time.process_time() - start) / len(fits)
    errors = np.array([each.log - exact for each in found])
    print(
        f"{label}, {method}: rms error {np.mean(errors**2) ** 0.5:.4f}, largest "
        f"{np.abs(errors).max():.4f}, spread {errors.std(ddof=1):.4f}, stated "
        f"{np.mean([each.error**2 for each in found]) ** 0.5:.4f}, doubted "
        f"{sum(not each.reliable for each in found)} of {len(fits)}, {seconds:.1f} CPU s",
        flush=True,
    )


def bridge():
    for name in [1, 2, 5, 10, 20, *EXACT]:
        model, exact = case(name)
        study(name, model, exact, fits(model, 20), "bridge")


def estimators():
    for name in [2, 10]:
        model, exact = case(name)
        sampled = fits(model, 5)
        for method in METHODS:
            study(name, model, exact, sampled[: 3 if method == "smc" else None], method)


def cost():
    """Time the two calls as a user meets them, each with its compiling."""
    for name in EXACT:
        model, start = machine(name), time.process_time()
        fit = pm.sample(model=model, chains=2, cores=1, quiet=True, random_seed=0)
        middle = time.process_time()
        km.evidence(model, fit)
        end = time.process_time()
        print(f"{name}: pm.sample {middle - start:.1f} CPU s, bridge {end - middle:.1f}")


def loo():
    models = {variant: machine(variant) for variant in KNOWN}
    sampled = {variant: fits(model, 1)[0] for variant, model in models.items()}
    for variant, fit in sampled.items():
        pm.compute_log_likelihood(fit, model=models[variant], progressbar=False)
        print(variant, "95% of θ:", np.quantile(fit.posterior["theta"], [0.025, 0.975]).round(3))
    print(az.compare(sampled, round_to=2).to_string())
    print(km.bayes_factors(models, sampled, random_seed=0).to_string())


if __name__ == "__main__":
    warnings.simplefilter("ignore", km.EvidenceWarning)
    logging.getLogger("pymc").setLevel(logging.WARNING)
    parts = {each.__name__: each for each in (cost, bridge, estimators, loo)}
    for part in sys.argv[1:] or parts:
        parts[part]()

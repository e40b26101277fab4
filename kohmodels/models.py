"""The factories: a problem and its parts become a ``pm.Model``."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from kohmodels.alignment import aligned
from kohmodels.discrepancy import Discrepancy
from kohmodels.discrepancy.multiplier import Multiplier
from kohmodels.discrepancy.summary import summary
from kohmodels.embeddings import Embedding
from kohmodels.embeddings.binding import Binding
from kohmodels.embeddings.forms import check_order
from kohmodels.embeddings.probes import Probes
from kohmodels.embeddings.propagation import Embedded, Propagation
from kohmodels.emulation import SurrogateError
from kohmodels.gaussian.terms import Gaussian, Term
from kohmodels.graphs.routines import Array
from kohmodels.graphs.store import stored
from kohmodels.kernels import Kernel
from kohmodels.likelihoods import Likelihood, MarginalGaussian
from kohmodels.likelihoods.base import Propagated, Situation
from kohmodels.logarithms import Exponentiated
from kohmodels.noise import noise_variance, register_noise, typical_noise_variance
from kohmodels.observed import Calibration, observe, observed_part
from kohmodels.priors import Jeffreys, register
from kohmodels.problem import Problem
from kohmodels.simulators.failures import probing
from kohmodels.statement import Facts, facts_of, record

_IMPROPER = (
    "the embedded error can explain every observation, so a Jeffreys prior on the noise makes the "
    "posterior improper at 0. Check that noise_sd stays clear of 0, or use a proper one"
)
_EXACT = 2e-6  # A misfit of this share of y's sd is as small as the pilot resolves.


def no_discrepancy(problem: Problem) -> pm.Model:
    """Return the model y = f(x; θ) + ε, which takes the simulator to be right."""
    return model(problem)


def gp_discrepancy(
    problem: Problem,
    kernel: Kernel | None = None,
    constraints: Sequence = (),
    *,
    mean: Any = 0.0,
    rho: Any = None,
) -> pm.Model:
    """Return the model y = f(x; θ) + δ(x) + ε, with a Gaussian process δ integrated out.

    The other arguments are those of ``km.Discrepancy``.

    ``pm.sample_posterior_predictive`` on it simulates a new system, with a new δ. To predict this
    system, use ``km.predict``.
    """
    return model(problem, Discrepancy(kernel, constraints, mean=mean, rho=rho))


def embedded_error(
    problem: Problem,
    embedding: Embedding | Sequence[Embedding],
    likelihood: Likelihood | None = None,
    order: int | None = None,
) -> pm.Model:
    """Return the model y = f(x; λ + δ_α) + ε, with the error inside the parameters.

    `embedding` is one of ``km.embeddings``, or a list of them. See :func:`model` for the rest.
    """
    parts = embedding if isinstance(embedding, list | tuple) and embedding else [embedding]
    return model(problem, *parts, likelihood=likelihood, order=order)


def model(
    problem: Problem,
    *parts: Discrepancy | Embedding | Any,
    likelihood: Likelihood | None = None,
    order: int | None = None,
) -> pm.Model:
    """Return the model of a problem with these sources of error.

    Parameters
    ----------
    parts
        Any embeddings, and at most one ``km.Discrepancy``.
    likelihood
        One of ``km.likelihoods``, for embedded error. The default is ``MarginalGaussian()``.
    order
        The order at which the outputs' chaos expansion is cut off. By default it is exact for a
        polynomial simulator, and otherwise raised until the moments settle.
    """
    discrepancy, embeddings = _sorted(problem, parts, likelihood, order)
    data, pilot = problem.data, problem.pilot
    _warn_of_exact_fit(problem)
    size = problem.error_size
    coords = {"output": data.names(list(data.rows))} if data.outputs else {}
    chosen = likelihood or MarginalGaussian()
    only_error = chosen.normalised and not (discrepancy or _typical_noise(problem).any())
    binding = Binding(
        embeddings, problem, size, only_error, chosen.shares_germ, chosen.samples_germ
    )

    with pm.Model(coords=coords, model=None) as result, probing():
        parameters = _register_parameters(problem, binding)
        noise = register_noise(problem.noise, data, size, pilot.misfit)
        measured = stored((data.measured or data).vector)
        y = pt.log(measured) if data.measured else measured
        realised: dict[str, Array] = {}
        if embeddings:
            embedded = binding.bind(parameters)
            parameters = {name: embedded.centres[name] for name in problem.unknowns}
            realised = embedded.realised(data.x)
        surrogate = SurrogateError.of(problem, parameters | realised)
        others = Gaussian((Term("noise", diagonal=noise_variance(noise, data)), *surrogate.terms))
        errors: tuple[Propagated, ...] = ()
        if embeddings:
            situation = _situation(problem, embedded, chosen)
            errors = (
                chosen.bind(
                    situation(order=order, y=y, others=others, with_discrepancy=bool(discrepancy))
                ),
            )
            term = errors[0].term
        else:
            outputs = list(problem.response.stored()(parameters).values())
            term = Term("simulator", mean=observed_part(outputs, data, stored))
        simulated, multiplier = (*surrogate.terms, term), None
        if discrepancy and discrepancy.rho is not None:
            multiplier = Multiplier.register(discrepancy.rho, discrepancy.on(data))
            simulated = multiplier.on_terms(simulated, data)
        whole = Gaussian((others.terms[0], *simulated))
        if discrepancy:
            whole = discrepancy.added_to(whole, y, data, problem.noise, size, pilot.misfit)
        density = errors[0].density(whole) if errors else whole
        density = Exponentiated(density) if data.measured else density
        calibration = Calibration(data, density, whole, noise, problem, parameters, multiplier)
        observe("y", replace(calibration, errors=(surrogate, *errors)), measured)
        record("y", data, problem.noise, _facts(problem, discrepancy, embeddings, chosen), problem)
    # The search would cost a black box many runs, and would hide a rival optimum from R-hat.
    has_one_peak = problem.response.simulator.resolution is None and not pilot.has_rivals
    if embeddings and not discrepancy and isinstance(chosen, MarginalGaussian) and has_one_peak:
        return aligned(result)
    return result


def _sorted(
    problem: Problem, parts: Sequence, likelihood: Any, order: Any
) -> tuple[Discrepancy | None, list[Embedding]]:
    """Check a factory's arguments, and return the discrepancy and the embeddings."""
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a km.Problem, got {type(problem).__name__}")
    if wrong := [part for part in parts if not isinstance(part, Discrepancy | Embedding)]:
        raise TypeError(
            "each part must be a km.Discrepancy or an embedding such as "
            f"km.embeddings.Gaussian('theta'), got {wrong[0]!r}"
        )
    discrepancies = [part for part in parts if isinstance(part, Discrepancy)]
    embeddings = [part for part in parts if isinstance(part, Embedding)]
    if len(discrepancies) > 1:
        raise ValueError("a model takes one km.Discrepancy")
    if not embeddings and (likelihood is not None or order is not None):
        raise ValueError("likelihood and order apply to embedded error, and there is no embedding")
    if likelihood is not None and not isinstance(likelihood, Likelihood):
        raise TypeError(
            f"likelihood must be one such as km.likelihoods.Joint(), got {likelihood!r}"
        )
    if order is not None:
        check_order(order)
    if not parts and not _typical_noise(problem).all():
        raise ValueError(
            "with zero noise and no model error, the simulator would have to match y exactly, "
            "so the likelihood is degenerate. Add a discrepancy or an embedding, or some noise"
        )
    return next(iter(discrepancies), None), embeddings


def _warn_of_exact_fit(problem: Problem) -> None:
    """With more observations than unknowns, the likelihood then grows without bound as σ → 0."""
    data, unknowns = problem.data, sum(prior.typical.size for prior in problem.unknowns.values())
    for k, rows in data.rows.items():
        is_exact = problem.pilot.misfit[k] <= _EXACT * data.spread[k] and len(rows) > unknowns
        if is_exact and problem.noise[k] is None:
            warnings.warn(
                f"the simulator can match {data.names([k])[0]!r} exactly, so the inferred noise "
                "falls towards 0 and samplers diverge. State it, as in km.Problem(..., noise=0.01)",
                UserWarning,
                stacklevel=4,
            )


def _facts(
    problem: Problem,
    discrepancy: Discrepancy | None,
    embeddings: Sequence[Embedding],
    likelihood: Likelihood,
) -> Facts:
    """Return what was stated of the sources of error."""
    facts = facts_of("embeddings", tuple(embeddings)) | facts_of("likelihood", likelihood)
    if discrepancy is None:
        return facts | {"kernel": None}
    return facts | summary(discrepancy.on(problem.data), discrepancy.rho)


def _register_parameters(problem: Problem, binding: Binding) -> dict[str, Array]:
    cut, pilot = binding.cut_priors, problem.pilot
    return {
        name: register(name, prior.dist, centre=pilot.centre[name], width=pilot.width[name])
        if name not in cut
        else register(
            name, cut[name].dist, centre=cut[name].free_near(pilot.values[name]), width=0.1
        )
        for name, prior in problem.unknowns.items()
        if name not in binding.late
    }


def _situation(problem: Problem, embedded: Embedded, likelihood: Likelihood) -> partial[Situation]:
    """Compose the embeddings with the simulator."""
    data, noise = problem.data, _typical_noise(problem)
    if not likelihood.shares_germ and any(isinstance(sd, Jeffreys) for sd in problem.noise):
        warnings.warn(_IMPROPER, UserWarning, stacklevel=4)
    embedded = embedded.coherent(data.x) if likelihood.shares_germ else embedded
    plain = Propagation.of(
        embedded, problem.response, problem.best, partial(observed_part, data=data, keep=np.asarray)
    )
    propagation = replace(
        plain,
        responses=tuple(response.stored() for response in plain.responses),
        flatten=partial(observed_part, data=data, keep=stored),
        keep=stored,
    )
    probes = Probes(plain, problem.best, data.vector, noise)
    return partial(
        Situation,
        propagation,
        examples=probes,
        observations=data.vector,
        noise=noise,
        best=problem.best,
    )


def _typical_noise(problem: Problem) -> np.ndarray:
    return typical_noise_variance(problem.noise, problem.data, problem.pilot.misfit)

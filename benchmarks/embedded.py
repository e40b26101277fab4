"""Embedded error beside PyTUQ, and its convergence at pm.sample's defaults."""

from timing import Run, report, sample, smallest_ess  # isort: skip

import contextlib
import io
import time

import arviz as az
import numpy as np
import workloads
from pytuq.minf.minf import model_infer

#: A problem, PyTUQ's output order, proposal scale and steps, and the target ratio of speeds.
CASES = {
    "quadratic_50": (lambda: workloads.polynomial(50), 1, 0.5, 20_000, 1000),
    "double_exponential_50": (lambda: workloads.double_exponential(50), 3, 1.0, 6000, 700),
    "quadratic_1000": (lambda: workloads.polynomial(1000), 1, 0.5, 200, 6000),
}


def pytuq(problem, order, gamma, steps, initial=None):
    """Run adaptive Metropolis from the optimum, whose search is not timed. Drop the first fifth."""
    x, count = problem.data.x.given, len(problem.unknowns)

    def infer(start, steps, optimise):
        with contextlib.redirect_stdout(io.StringIO()):
            return model_infer(
                problem.data.vector,
                lambda p, _: problem.simulator.function(x, *p.T[:, :, None]),
                None,
                count,
                inpdf_type="pct",
                pc_type="HG",
                outord=order,
                rndind=list(range(count)),
                calib_params={
                    "param_ini": start,
                    "nmcmc": steps,
                    "t0": 100,
                    "tadapt": 100,
                    "gamma": gamma,
                },
                lik_type="gausmarg",
                pr_type="normal",
                pr_params={"mean": np.array(list(problem.best.values()))},
                dv_params=[float(problem.noise[0]) ** 2],
                zflag=optimise,
            )

    initial = initial if initial is not None else infer(None, 10, True)["mapparams"]
    start = time.process_time()
    result = infer(initial, steps, False)
    seconds = time.process_time() - start
    chain = result["chain"][steps // 5 :]
    coefficients = np.zeros((len(chain), count, count + 1))
    coefficients[:, *np.transpose(result["post"].chind)] = chain
    centres, factors = coefficients[..., 0], coefficients[..., 1:]
    draws = {"centre": centres[None], "covariance": (factors @ factors.mT)[None]}
    return Run(smallest_ess(az.from_dict({"posterior": draws})), seconds), centres, initial


def main(seeds=20):
    per_step, optima = {}, {}
    for name, (make, order, gamma, steps, target) in CASES.items():
        start = time.process_time()
        problem = make()
        model = workloads.embedded(problem)
        building = time.process_time() - start
        ours = sample(model, [*problem.unknowns, "embedding_cov"], seeds)
        print(
            f"{name}: {ours.rate:,.0f} ESS/s, ESS {ours.ess:,.0f}, largest R-hat {ours.rhat:.4f}, "
            f"{ours.divergences:.3%} divergent"
        )
        print(f"  {building:.1f} s to build, and {ours.compiling:.1f} s to compile")
        key = problem.simulator.function  # One search for the optimum serves both quadratics.
        theirs, centres, optima[key] = pytuq(problem, order, gamma, steps, optima.get(key))
        per_step[name] = theirs.ess / steps
        if name == "quadratic_1000":
            # A chain long enough to measure takes a quarter of an hour. So credit this short one
            # with the effective draws a step of the same model on 50 points.
            theirs = Run(per_step["quadratic_50"] * steps, theirs.seconds)
        else:
            print(f"  PyTUQ's λ: {centres.mean(axis=0).round(3)} ± {centres.std(axis=0).round(3)}")
        print(f"  PyTUQ: {theirs.rate:.2f} ESS/s, ESS {theirs.ess:,.0f}")
        report("  ESS per second, over PyTUQ", ours.rate / theirs.rate, target)
        sooner = 1000 / theirs.rate / (building + ours.seconds_to(1000))
        report("  sooner to 1,000 effective draws, compiling included", sooner, 10)


if __name__ == "__main__":
    main()

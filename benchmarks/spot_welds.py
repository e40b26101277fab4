"""The spot welds: 35 runs, three inputs and a GP discrepancy, with the default priors.

python benchmarks/spot_welds.py FOLDER
"""

import sys

import arviz as az
import pandas as pd
import pymc as pm

import kohmodels as km

runs, field = (pd.read_csv(f"{sys.argv[1]}/{name}.csv") for name in ("simulator", "field"))
inputs = ["load", "current", "thickness"]
surrogate = km.surrogates.gaussian_process(
    runs, parameters="tuning", outputs="diameter", inputs=inputs
)
priors = {"tuning": pm.Uniform.dist(0.8, 8)}
model = km.gp_discrepancy(km.Problem(surrogate, field[inputs], field["diameter"], priors))
fit = pm.sample(model=model, cores=1, random_seed=0, progressbar=False)
print(surrogate.validation, az.summary(fit, round_to=4).to_string(), sep="\n")

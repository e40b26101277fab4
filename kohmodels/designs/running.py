"""Running a simulator at each row of a design, on any executor."""

import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Variable

from kohmodels.data import Inputs, listed, numbers
from kohmodels.designs.executors import read_executor, run_all
from kohmodels.designs.journal import Journal
from kohmodels.graphs.evaluation import evaluate
from kohmodels.quantiles import entry_names, from_entries
from kohmodels.simulators import BlackBox, SimulatorWarning
from kohmodels.simulators.calls import require_finite
from kohmodels.simulators.failures import Failure, described


def run_design(
    simulator: Callable | BlackBox,
    design: pd.DataFrame,
    x: Any = None,
    *,
    inputs: str | Sequence[str] = (),
    executor: Any = None,
    path: str | os.PathLike | None = None,
    retry_failed: bool = False,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Run a simulator at each row of a design, and return the table that surrogates take.

    Parameters
    ----------
    simulator
        ``f(x, **parameters)`` or a ``km.BlackBox``. Lambdas and closures work on any executor.
    design
        From ``km.design``, or any DataFrame with a column for each parameter.
    x
        The points at which every run is evaluated, as in ``km.Problem``.
    inputs
        The design's columns that are control inputs. They join the columns of x. One name, given
        as a string and with no x, reaches the simulator as a vector.
    executor
        A ``concurrent.futures`` executor or a Dask client. By default the runs go one by one.
    path
        A JSON Lines file that takes each run as it ends. A second call resumes from it.
    retry_failed
        Whether to repeat the runs that the file records as failed.

    Returns
    -------
    pandas.DataFrame
        The inputs, the parameters and the outputs, with a row for each run and point, indexed by
        the design's labels. An unnamed input is called ``x``, and an unnamed output ``y``.
        Failed runs are left out, and listed in ``.attrs["failed"]``.
    """
    box = simulator if isinstance(simulator, BlackBox) else BlackBox(simulator)
    jobs = _jobs(box, design, None if x is None else Inputs.read(x), inputs)
    box.check_names(list(jobs[0].parameters))
    executor = read_executor(executor)
    journal = None if path is None else Journal(Path(path), _fingerprint(jobs), len(jobs))
    records = {record["run"]: record for record in (journal.resume() if journal else [])}
    # If nothing has worked yet, the simulator was at fault and has presumably been mended.
    retry_failed = retry_failed or all("error" in record for record in records.values())
    records = {run: r for run, r in records.items() if not (retry_failed and "error" in r)}

    def keep(run: int, record: dict) -> None:
        if journal is not None:
            journal.add(record)
        records[run] = record

    waiting = {job.run: job for job in jobs if job.run not in records}
    # A lost worker is no verdict on its run, which stays to be done.
    for error in run_all(waiting, executor, keep, "Runs", progressbar, len(records)).values():
        raise error
    return _table(design, jobs, [records[job.run] for job in jobs])


@dataclass(frozen=True)
class _Job:
    run: int
    box: BlackBox
    x: Inputs | None
    parameters: dict[str, Any]

    @property
    def setting(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in self.parameters.items()}

    def __call__(self) -> dict:
        record = {"run": self.run, "parameters": self.setting}
        try:
            return record | {"outputs": dict(self._columns())}
        except (Exception, SystemExit) as error:
            return record | {"error": described(error)}

    def _columns(self) -> Iterator[tuple[str, list[float]]]:
        x, batched = self.x and self.x.for_simulator(), self.box.batched
        given = {k: np.asarray(v)[None] if batched else v for k, v in self.parameters.items()}
        result = _as_numbers(self.box.f(x, **given))
        size = 1 if self.x is None else self.x.size
        for key, array in self.box.caller.arrays(result, 1).items():
            require_finite(values := array[0])
            if self.x is None or values.ndim == 0:
                values = np.broadcast_to(values, (size, *values.shape))
            if len(values) != size:
                raise ValueError(f"it returned shape {values.shape} for {size} points")
            shape = values.shape[1:] if values[0].size > 1 else ()
            names = entry_names("y" if key is None else str(key), shape)
            yield from zip(names, values.reshape(size, -1).T.tolist(), strict=True)


def _as_numbers(result: Any) -> Any:
    """Evaluate what a simulator written with ``pm.math`` returns."""
    if isinstance(result, Mapping):
        return {name: _as_numbers(value) for name, value in result.items()}
    return evaluate([result])[0] if isinstance(result, Variable) else result


def _jobs(box: BlackBox, design: pd.DataFrame, x: Inputs | None, inputs: Any) -> list[_Job]:
    if not isinstance(design, pd.DataFrame) or design.empty:
        raise TypeError("design must be a DataFrame with a row for each run, as km.design returns")
    names = listed(inputs)
    if missing := [name for name in names if name not in design]:
        raise ValueError(f"inputs names {missing[0]!r}, but the design has {list(design)}")
    if shared := [name for name in (x.columns if x else ()) if name in design]:
        raise ValueError(f"{shared[0]!r} is a column of both x and the design")
    for name in design:
        if np.isnan(numbers(design[name], f"design[{name!r}]")).any():
            raise ValueError(f"design[{name!r}] has missing values")
    jobs = []
    for run, row in enumerate(design.to_dict("records")):
        own = {name: row.pop(name) for name in names}
        if isinstance(inputs, str) and x is None:
            points: Inputs | None = Inputs.read(pd.Series([own[inputs]], name=inputs))
        else:
            points = Inputs.read({**(x.columns if x else {}), **own}) if own else x
        jobs.append(_Job(run, box, points, from_entries(row)))
    return jobs


def _fingerprint(jobs: Sequence[_Job]) -> str:
    """Hash what the runs are asked, to 12 digits: the last ones differ between machines."""
    digest = sha256()
    for job in jobs:
        asked: dict[Any, Any] = {**(job.x.columns if job.x else {}), **job.parameters}
        for name in sorted(asked, key=str):
            values = np.ravel(asked[name]).tolist()
            digits = [f"{v:.12g}" if isinstance(v, float) else str(v) for v in values]
            digest.update(json.dumps([str(name), digits]).encode())
    return digest.hexdigest()


def _table(design: pd.DataFrame, jobs: Sequence[_Job], records: Sequence[dict]) -> pd.DataFrame:
    forms = [tuple(record["outputs"]) for record in records if "outputs" in record]
    usual = max(dict.fromkeys(forms), key=lambda form: (forms.count(form), len(form)), default=())
    parts, failed = [], []
    for job, record, label in zip(jobs, records, design.index, strict=True):
        outputs = record.get("outputs", {})
        if not outputs or set(outputs) != set(usual):
            error = record.get("error", f"it returned {len(outputs)} outputs unlike the others'")
            failed.append({"run": label, "parameters": job.setting, "error": error})
            continue
        points = job.x.columns if job.x else {}
        asked = {k if isinstance(k, str) else f"x[{k}]": v for k, v in points.items()}
        asked |= {k: design[k].iat[job.run] for k in design if k not in asked}
        if clash := [name for name in outputs if name in asked]:
            raise ValueError(f"the output {clash[0]!r} has the name of an input or a parameter")
        parts.append(pd.DataFrame(asked | outputs, index=[label] * len(outputs[usual[0]])))
    if failed:
        example = Failure(failed[0]["parameters"], failed[0]["error"])
        if not parts:
            raise ValueError(f"every run failed, the first {example}")
        warnings.warn(
            f"{len(failed)} of {len(jobs)} runs failed and are left out, the first {example}. "
            "The table's .attrs['failed'] lists them",
            SimulatorWarning,
            stacklevel=3,
        )
    table = pd.concat(parts).rename_axis("run")
    table.attrs["failed"] = failed
    return table

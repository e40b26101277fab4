import json
import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import kohmodels as km

X = np.array([0.5, 1.0, 2.0])
PRIORS = {"a": pm.Uniform.dist(1, 3), "k": pm.Normal.dist(0.7, 0.1)}
DESIGN = km.design(PRIORS, 8)
FORK = multiprocessing.get_context("fork")


def decay(x, a, k):
    return a * np.exp(-k * x)


def run(simulator=decay, design=DESIGN, x=X, **options):
    return km.run_design(simulator, design, x, progressbar=False, **options)


def assert_complete(runs):
    assert list(runs.index) == list(np.repeat(DESIGN.index, len(X)))
    np.testing.assert_array_equal(runs[["a", "k"]], DESIGN.loc[runs.index])
    np.testing.assert_allclose(runs["y"], decay(runs["x"], runs["a"], runs["k"]), rtol=1e-14)


def test_each_column_holds_even_quantiles_and_the_rows_fill_space():
    priors = PRIORS | {"c": pm.LogNormal.dist([0, 1], 1), "t": pm.VonMises.dist(0, 2), "n": 4}
    table, levels = km.design(priors, 40), np.linspace(0.001, 0.999, 40)
    laws = [stats.uniform(1, 2), stats.norm(0.7, 0.1), stats.lognorm(1), stats.lognorm(1, 0, np.e)]
    cube = np.column_stack([law.cdf(table[c]) for law, c in zip(laws, table, strict=False)])
    assert list(table) == ["a", "k", "c[0]", "c[1]", "t", "n"]
    np.testing.assert_allclose(np.sort(cube, axis=0), np.tile(levels[:, None], 4), atol=1e-9)
    np.testing.assert_allclose(np.sort(stats.vonmises(2).cdf(table["t"])), levels, atol=0.01)
    random = [stats.qmc.LatinHypercube(4, rng=seed).random(40) for seed in range(10)]
    assert stats.qmc.discrepancy(cube) < min(map(stats.qmc.discrepancy, random))
    assert table.equals(km.design(priors, 40))
    assert not table.equals(km.design(priors, 40, random_seed=1))


def test_a_multivariate_prior_keeps_its_dependence():
    table = km.design({"c": pm.MvNormal.dist([0, 0], [[1, 0.9], [0.9, 1]])}, 200)
    assert table.corr().iloc[0, 1] == pytest.approx(0.9, abs=0.05)


def test_tables_of_each_form():
    design = km.design({"c": pm.Normal.dist(shape=2), "r": pm.Uniform.dist(), "n": 3}, 5)
    wide = run(lambda x, c, r, n: {"u": c.sum(), "v": r * np.array(range(n))}, design, None)
    assert list(wide) == [*design, "u", "v[0]", "v[1]", "v[2]"]
    np.testing.assert_allclose(wide["u"], design["c[0]"] + design["c[1]"])
    points = run(lambda x, c, n: pm.math.exp(x), design, None, inputs="r")
    np.testing.assert_allclose(points["y"], np.exp(design["r"]))
    curves = run(lambda x, c, n: x["h"] * x["r"], design, {"h": X}, inputs=["r"])
    np.testing.assert_allclose(curves["y"], np.outer(design["r"], X).ravel())
    assert_complete(
        run(km.BlackBox(lambda x, a, k: decay(x, a[:, None], k[:, None]), batched=True))
    )


def test_progress_is_shown(capsys):
    km.run_design(decay, DESIGN, X)
    assert "8/8" in capsys.readouterr().out


def test_a_closure_runs_on_thread_and_process_pools():
    sign = -1
    for pool in ThreadPoolExecutor(2), ProcessPoolExecutor(2, FORK):
        with pool:
            assert_complete(run(lambda x, a, k: a * np.exp(sign * k * x), executor=pool))


def test_a_dask_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            local_directory=tmp_path,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **local,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        for executor in client, client.get_executor():
            assert_complete(run(lambda x, a, k: a * np.exp(-k * x), executor=executor))


def logged(log, fatal=None):
    def simulator(x, a, k):
        if a == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        with log.open("a") as file:
            file.write(f"{a}\n")
        return decay(x, a, k)

    return simulator


@pytest.mark.parametrize("victim", ["caller", "worker"])
def test_no_run_is_lost_or_repeated_after_a_kill(tmp_path, victim):
    log, path = tmp_path / "log", tmp_path / "runs.jsonl"
    doomed = logged(log, fatal=DESIGN["a"][5])
    if victim == "caller":
        process = FORK.Process(target=lambda: run(doomed, path=path))
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    else:
        with ProcessPoolExecutor(1, FORK) as pool, pytest.raises(BrokenProcessPool):
            run(doomed, path=path, executor=pool)
    with path.open("a") as file:
        file.write('{"run": 5, "parame')
    for _ in range(2):
        assert_complete(run(logged(log), path=path))
    np.testing.assert_array_equal(np.loadtxt(log), DESIGN["a"])
    assert len(pd.read_json(path, lines=True)) == 1 + len(DESIGN)


def test_another_designs_file_is_refused_and_left_alone(tmp_path):
    path, other = tmp_path / "runs.jsonl", tmp_path / "notes.txt"
    run(path=path)
    other.write_text("precious")
    before = path.read_text()
    for options in {"design": km.design(PRIORS, 8, random_seed=1)}, {"x": X + 1}:
        with pytest.raises(ValueError, match="different design"):
            run(path=path, **options)
    with pytest.raises(ValueError, match="not a file of runs"):
        run(path=other)
    assert (path.read_text(), other.read_text()) == (before, "precious")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.rstrip(),
    ],
    ids=["crlf", "bom", "blank lines", "no final newline"],
)
def test_a_file_saved_by_an_editor_resumes(tmp_path, saved):
    log, path = tmp_path / "log", tmp_path / "runs.jsonl"
    run(path=path)
    path.write_bytes(saved("".join(path.read_text().splitlines(True)[:-2])).encode())
    for _ in range(2):
        assert_complete(run(logged(log), path=path))
    np.testing.assert_array_equal(np.loadtxt(log), DESIGN["a"][-2:])


@pytest.mark.parametrize("line", ['{"run": 2, "outp', '{"run": 8, "error": ""}', "[]"])
def test_a_damaged_line_is_named(tmp_path, line):
    path = tmp_path / "runs.jsonl"
    run(path=path)
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:3], line, *lines[4:]]))
    with pytest.raises(ValueError, match=r"line 4 of .* is not a run"):
        run(path=path)


def test_failed_runs_are_recorded_left_out_and_retried_on_request(tmp_path):
    def fragile(x, a, k):
        if a > 2.9:
            raise RuntimeError("no convergence")
        return decay(x, a, k) * (np.nan if a < 1.1 else 1)

    path = tmp_path / "runs.jsonl"
    for simulator in fragile, decay:
        with pytest.warns(km.SimulatorWarning, match="2 of 8 runs failed"):
            runs = run(simulator, path=path)
        failed = {each["run"] for each in runs.attrs["failed"]}
        assert (
            failed == {DESIGN["a"].idxmin(), DESIGN["a"].idxmax()} == set(range(8)) - {*runs.index}
        )
    assert "no convergence" in json.dumps(runs.attrs["failed"])
    assert_complete(run(path=path, retry_failed=True))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: km.design({"a": pm.Flat.dist()}, 5), "'a' is improper"),
        (lambda: km.design(PRIORS, 1), "runs must be"),
        (lambda: run(lambda x, a: x), "the priors name"),
        (lambda: run(lambda x, a, k: x[1:]), "every run failed.*shape"),
        (lambda: run(inputs=["t"]), "inputs names 't'"),
        (lambda: run(design=DESIGN * np.nan), "missing values"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()

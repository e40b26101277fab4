"""Running independent jobs, one by one or on any executor, with a progress bar."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, as_completed
from dataclasses import dataclass
from typing import Any

import cloudpickle
from rich.progress import MofNCompleteColumn, Progress


def read_executor(executor: Any) -> Any:
    """Return a ``concurrent.futures`` executor or None, given one of those or a Dask client."""
    executor = executor.get_executor() if hasattr(executor, "get_executor") else executor
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures.Executor, got {executor!r}")
    return executor


def run_all[K, T](
    jobs: Mapping[K, Callable[[], T]],
    executor: Any,
    keep: Callable[[K, T], None],
    title: str,
    progressbar: bool,
    done: int = 0,
) -> dict[K, BaseException]:
    """Pass each job's key and result to `keep` as it ends. `done` jobs had ended before the call.

    A job that raises, or loses its worker, does not stop the others: its exception is returned.
    """
    errors: dict[K, BaseException] = {}
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, disable=not progressbar) as progress:
        bar = progress.add_task(title, total=done + len(jobs), completed=done)

        def finish(key: K, result: Callable[[], T]) -> None:
            try:
                value = result()
            except Exception as error:
                errors[key] = error
            else:
                keep(key, value)
            progress.advance(bar)

        if executor is None:
            for key, job in jobs.items():
                finish(key, job)
        else:
            _submit(jobs, executor, finish)
    return {key: errors[key] for key in jobs if key in errors}


def _submit(jobs: Mapping, executor: Any, finish: Callable) -> None:
    """If the wait is interrupted, cancel what has not started, and finish what has ended."""
    waiting: dict[Future, Any] = {}
    try:
        for key, job in jobs.items():
            waiting[executor.submit(_Portable.__call__, _Portable(job))] = key
        for future in as_completed(list(waiting)):
            finish(waiting[future], future.result)
            del waiting[future]
    finally:
        for future, key in waiting.items():
            if not future.cancel() and future.done() and future.exception() is None:
                finish(key, future.result)


@dataclass(frozen=True)
class _Portable:
    """Process pools use plain pickle, which refuses lambdas and closures."""

    job: Callable

    def __call__(self) -> Any:
        return self.job()

    def __reduce__(self) -> tuple:
        return _unpickled, (cloudpickle.dumps(self.job),)


def _unpickled(job: bytes) -> _Portable:
    return _Portable(cloudpickle.loads(job))

"""How the time of each feature grows with ten times the rows, columns, levels and groups.

    pytest bench/test_scaling.py -k mixed_slopes

Times are of the CPU, on one thread, so other work on the machine changes them little.
"""

import time
import warnings

import pytest
from threadpoolctl import threadpool_limits

from bench.conftest import duration
from bench.scaling import JOBS, NEEDS, STEPS, Shape

# Growth is flagged past this many times what the job needs, since caches are outgrown too.
ALLOWED = 2
# A shorter time is too rough to flag.
LEAST_SECONDS = 0.05
# These make a fit for each column, and so need one more power of the columns and levels.
FOR_EACH_COLUMN = ("anova", "profile", "pairwise")
# The small run that loads the modules before anything is timed.
WARMING = Shape(600, 3, 3, 20)


def cpu_seconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def times_of(job, shape):
    """For each interface, the job itself; and then each step, on the result from pandas."""
    table = job.table(shape)
    table.to_parquet("t.parquet")
    calls = job.interfaces(table)
    result = calls["pandas"]()
    times = {name: cpu_seconds(call) for name, call in calls.items()}
    return times | {step: cpu_seconds(STEPS[step], result, table) for step in job.steps}


def growth(step, dimension, base, larger):
    power = NEEDS[dimension] + (step in FOR_EACH_COLUMN and NEEDS[dimension] > 1)
    flagged = larger > max(ALLOWED * 10**power * base, LEAST_SECONDS)
    return f"{dimension} {duration(larger)} (x{larger / base:.1f}{', FLAGGED' * flagged})"


@pytest.mark.parametrize("name", JOBS)
def test_growth(name, figure, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = JOBS[name]
    shape = job.shape.drawn()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        times_of(job, WARMING)
        base = times_of(job, shape)
        larger = {
            dimension: times_of(job, shape._replace(**{dimension: 10 * getattr(shape, dimension)}))
            for dimension in job.dimensions
        }
    figure("base", ", ".join(f"{getattr(shape, each):,} {each}" for each in job.dimensions))
    for step, seconds in base.items():
        grown = [growth(step, each, seconds, times[step]) for each, times in larger.items()]
        figure(step, "; ".join([duration(seconds), *grown]))

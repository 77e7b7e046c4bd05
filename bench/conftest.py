"""Races: hatmatrix and its peers timed in one run, after their answers have been compared."""

import time
from dataclasses import dataclass

import pytest

from bench.peers import SelfTimed

SECONDS_PER_CONTESTANT = 1.5
# Idle BLAS threads spin for about 0.1 s, and would take a core from whoever runs next.
SETTLE_SECONDS = 0.25


@dataclass
class Result:
    case: str
    peer: str
    ours: float
    theirs: float
    target: float | None


RESULTS = []
FIGURES = []


def best_time(work, first):
    """The least time of as many runs as fit the allowance, counting the one already made."""
    times = [first]
    while sum(times) < SECONDS_PER_CONTESTANT and len(times) < 200:
        times.append(timed(work)[1])
    return min(times)


def timed(work):
    start = time.perf_counter()
    answer = work()
    return answer, time.perf_counter() - start


class Race:
    def __init__(self, benchmark, case):
        self.benchmark, self.case = benchmark, case

    def ours(self, work):
        """Time hatmatrix, and return its answer."""
        time.sleep(SETTLE_SECONDS)
        self.answer, first = timed(work)
        if first < SECONDS_PER_CONTESTANT:  # it may have paid for an import
            first = min(first, timed(work)[1])
        rounds = max(1, min(200, int(SECONDS_PER_CONTESTANT / first)))
        self.benchmark.pedantic(work, rounds=rounds)
        self.seconds = min(first, self.benchmark.stats.stats.min)
        return self.answer

    def against(self, peer, work, *, agree, target=None):
        """The ratio to a peer, once agree(our answer, its answer) has raised no objection."""
        answer, seconds = timed(work)
        if isinstance(answer, SelfTimed):
            agree(self.answer, answer.answer)
            seconds = answer.seconds
        else:
            agree(self.answer, answer)
            seconds = best_time(work, seconds)
        RESULTS.append(Result(self.case, peer, self.seconds, seconds, target))
        return seconds / self.seconds


def case_name(request):
    return request.node.name.removeprefix("test_")


@pytest.fixture
def race(benchmark, request):
    return Race(benchmark, case_name(request))


@pytest.fixture
def figure(request):
    """Report a measurement that is not a race, such as peak memory."""
    return lambda what, value: FIGURES.append((case_name(request), what, value))


@pytest.fixture
def seconds():
    """Time some work that has no peer."""
    return lambda work: best_time(work, timed(work)[1])


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    if RESULTS:
        write(
            "\n| case | hatmatrix | peer | its time | ratio | target |\n|---|--:|---|--:|--:|--:|"
        )
    for r in RESULTS:
        ratio = r.theirs / r.ours
        shown = f"{ratio:,.0f}" if ratio >= 20 else f"{ratio:.1f}"
        target = "" if r.target is None else f"{r.target:g}" + " (missed)" * (ratio < r.target)
        cells = [r.case, duration(r.ours), r.peer, duration(r.theirs), shown, target]
        write(f"| {' | '.join(cells)} |")
    if FIGURES:
        write("\n| case | measure | value |\n|---|---|--:|")
    for row in FIGURES:
        write(f"| {' | '.join(map(str, row))} |")

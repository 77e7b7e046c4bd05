"""The passes that fix levels and the state of transformations, before any row is reduced."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any, TypeAlias

from hatmatrix.design.passes import HeldRows, Pass, Rows
from hatmatrix.errors import DataError
from hatmatrix.formulas.factors import Factor
from hatmatrix.formulas.nodes import Columns, Lesson, lessons, variables
from hatmatrix.formulas.surveys import Survey
from hatmatrix.formulas.terms import Part
from hatmatrix.sources.protocol import Batch

_ROWS_AT_ONCE = 2**18
_Surveys: TypeAlias = Sequence[tuple[Callable[[Columns], Any], Survey]]


def learn(parts: Iterable[Part], rows: Rows) -> list[Part]:
    """Copies of the parts that are fitted to the rows. What lies inside a call is fitted first."""
    fitted = {part: part for part in parts}
    depths = {part: [*map(_depth, own)] for part in fitted if (own := part.lessons())}
    if not depths:
        return list(fitted)
    for depth in sorted({depth for own in depths.values() for depth in own}):
        due = {part: fitted[part].lessons() for part in depths if depth in depths[part]}
        ready = [lesson for own in due.values() for lesson in own if _depth(lesson) == depth]
        found = iter(_learned(ready, rows))
        for part, own in due.items():
            states = [next(found) if _depth(lesson) == depth else lesson.state for lesson in own]
            fitted[part] = fitted[part].with_states(states)
    return list(fitted.values())


def _depth(lesson: Lesson) -> int:
    return len(lessons(lesson.operand))


def _learned(ready: Sequence[Lesson], rows: Rows) -> list[Any]:
    """A grouping in memory is seen whole, since each portion might hold most of its levels."""
    held = isinstance(rows, HeldRows)
    whole = [held and isinstance(each.state, Factor) and not each.state.limited for each in ready]
    groupings = iter(_side_by_side(list(compress(ready, whole)), rows, None))
    others = [lesson for lesson, is_whole in zip(ready, whole, strict=True) if not is_whole]
    rest = iter(_side_by_side(others, rows, _ROWS_AT_ONCE))
    return [next(groupings if is_whole else rest) for is_whole in whole]


def _side_by_side(ready: Sequence[Lesson], rows: Rows, step: int | None) -> list[Any]:
    """What each lesson learns. One pass answers a question of each that still has one."""
    learners = [lesson.state.learn() for lesson in ready]
    learned: list[Any] = [None] * len(ready)
    answers: dict[int, Any] = dict.fromkeys(range(len(ready)))
    while True:
        asked: dict[int, Survey] = {}
        for at, answer in answers.items():
            try:
                asked[at] = learners[at].send(answer)
            except StopIteration as finished:
                learned[at] = finished.value
            except ValueError as error:
                if type(error) is not ValueError:
                    raise
                raise DataError(f"cannot compute {ready[at].name}: {error}") from None
        if not asked:
            return learned
        surveys = [(ready[at].values, survey) for at, survey in asked.items()]
        keys = list(dict.fromkeys(key for at in asked for key in variables(ready[at].operand)))
        summarise, merge = partial(_summarise, surveys), partial(_merge, surveys)
        work = Pass(keys, summarise, merge, step, step, side_by_side=True)
        with rows.trusted():
            answers = dict(zip(asked, rows.run(work), strict=True))


def _summarise(surveys: _Surveys, batch: Batch) -> list[Any]:
    return [survey.summarise(values(batch.columns)) for values, survey in surveys]


def _merge(surveys: _Surveys, a: list[Any], b: list[Any]) -> list[Any]:
    return [survey.merge(*pair) for (_, survey), *pair in zip(surveys, a, b, strict=True)]

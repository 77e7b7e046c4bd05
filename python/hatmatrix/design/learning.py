"""The passes that fix levels and the state of transformations, before any row is reduced."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from hatmatrix.design.passes import Pass, Rows
from hatmatrix.errors import DataError
from hatmatrix.formulas.factors import Factor
from hatmatrix.formulas.nodes import Columns, Crossed, Learned, Node, checked, variables, walk
from hatmatrix.formulas.surveys import Learner, Survey
from hatmatrix.formulas.terms import Part
from hatmatrix.sources.protocol import Batch, Column

_ROWS_AT_ONCE = 2**18


@dataclass
class _Task:
    name: str
    learner: Learner[None]
    values: Callable[[Columns], Any]
    keys: tuple[str, ...]
    # How many transformations lie inside, and so must be learned first.
    depth: int
    survey: Survey | None = None

    def advance(self, answer: Any) -> bool:
        """Hand over the last answer, and say whether another pass is wanted."""
        try:
            self.survey = self.learner.send(answer)
        except StopIteration:
            return False
        except ValueError as error:
            if type(error) is not ValueError:
                raise
            raise DataError(f"cannot compute {self.name}: {error}") from None
        return True


def learn(parts: Iterable[Part], rows: Rows) -> None:
    """Fit these parts to the rows, sharing each pass among all that are ready for one."""
    tasks = [task for part in parts for task in _tasks(part)]
    for depth in sorted({task.depth for task in tasks}):
        active = [task for task in tasks if task.depth == depth and task.advance(None)]
        while active:
            surveys = [(task.values, task.survey) for task in active if task.survey]
            keys = list(dict.fromkeys(key for task in active for key in task.keys))
            summarise, merge = partial(_summarise, surveys), partial(_merge, surveys)
            with rows.trusted():
                step = _ROWS_AT_ONCE
                answers = rows.run(Pass(keys, summarise, merge, step, step, side_by_side=True))
            active = [task for task, got in zip(active, answers, strict=True) if task.advance(got)]


def _tasks(part: Part) -> Iterable[_Task]:
    for node in walk(part.node):
        if isinstance(node, Learned):
            learner, depth = node.transform.learn(), _depth(node.argument)
            yield _Task(node.text, learner, node.operand, variables(node), depth)
        elif isinstance(node, Crossed):
            for argument, factor in zip(node.arguments, node.factors, strict=True):
                yield _factor_task(argument.text, argument, factor)
    if part.factor is not None:
        yield _factor_task(part.name, part.node, part.factor)


def _factor_task(name: str, node: Node, factor: Factor) -> _Task:
    return _Task(name, factor.learn(name), partial(_labels, node), variables(node), _depth(node))


def _depth(node: Node) -> int:
    return sum(isinstance(inner, Learned | Crossed) for inner in walk(node))


def _labels(node: Node, columns: Columns) -> Column:
    column = node.evaluate(columns)
    checked(node, column.values, columns)
    return column


_Surveys = Sequence[tuple[Callable[[Columns], Any], Survey]]


def _summarise(surveys: _Surveys, batch: Batch) -> list[Any]:
    return [survey.summarise(values(batch.columns)) for values, survey in surveys]


def _merge(surveys: _Surveys, a: list[Any], b: list[Any]) -> list[Any]:
    return [survey.merge(*pair) for (_, survey), *pair in zip(surveys, a, b, strict=True)]

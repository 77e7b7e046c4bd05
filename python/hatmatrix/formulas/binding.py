"""A formula meets its data: names become columns, and each part is a number or a factor."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace

from hatmatrix.errors import DataError, FormulaError
from hatmatrix.formulas.expressions import Expression, normal, read_expression, unknown_column
from hatmatrix.formulas.factors import Factor
from hatmatrix.formulas.grammar import Atom, Formula
from hatmatrix.formulas.nodes import Columns, Learned, Name, numbers
from hatmatrix.formulas.random_terms import Bar
from hatmatrix.formulas.terms import Part, code_terms, offset_terms
from hatmatrix.sources.columns import LOGICAL, is_logical
from hatmatrix.sources.portions import take


class BoundFormula:
    """The parts of a formula. The dot leaves out responses, offsets, groups and the `reserved`."""

    def __init__(
        self, formula: Formula, columns: Mapping[str, str], reserved: Collection[str]
    ) -> None:
        self._formula, self._columns = formula, columns
        self._read: dict[Atom, Expression] = {}
        self._parts: dict[Atom, Part] = {}
        self.responses = [part for atom in formula.responses for part in self._responses(atom)]
        self._groups: dict[str, Part] = {}
        self._bars = [
            (bar, tuple(map(self._group, bar.factors)), [*map(self._product, bar.slopes)])
            for bar in formula.bars
        ]
        taken = {name for p in (*self.responses, *self._groups.values()) for name in p.variables}
        for expression in map(self._expression, formula.regressor_atoms()):
            if expression.role == "offset" and isinstance(expression.parts[0].node, Name):
                taken.add(expression.parts[0].name)
        others = dict.fromkeys(columns.values()) if formula.dots else ()
        self._left_out = [name for name in others if name in reserved and name not in taken]
        taken.update(reserved)
        self.intercept, products = formula.expand([normal(n) for n in others if n not in taken])
        self.offsets: list[Part] = []
        terms: dict[frozenset[Part], tuple[Part, ...]] = {}
        for atoms in products:
            if len(atoms) == 1 and atoms[0][1] and self._expression(atoms[0]).role == "offset":
                self.offsets += self._expression(atoms[0]).parts
            else:
                parts = self._product(atoms)
                terms.setdefault(frozenset(parts), parts)
        self.products = list(terms.values())
        self.parts = [*self._parts.values(), *self._groups.values()]
        names = {part.name for part in self.responses}
        slopes = [product for _, _, products in self._bars for product in products]
        for first, *rest in (*self.products, *slopes, *zip(self._groups.values())):
            if not rest and first.name in names:
                raise FormulaError(
                    f"{first.name} is on both sides of the formula; take it off the right"
                )

    def bars(self, fitted: Mapping[Part, Part]) -> tuple[Bar, ...]:
        """The random terms, of the parts as they were `fitted`. One typed twice counts once."""
        bars: dict[object, Bar] = {}
        for typed, factors, products in self._bars:
            slopes = [tuple(fitted[part] for part in product) for product in products]
            bars[frozenset(factors), typed.intercept, frozenset(products), typed.correlated] = Bar(
                tuple(dict.fromkeys(fitted[part] for part in factors)),
                typed.intercept,
                code_terms(slopes, intercept=typed.intercept),
                typed.correlated,
            )
        return tuple(bars.values())

    def written(self, offsets: Sequence[Part]) -> str:
        """The formula as typed, with what the options did to it: their offsets, and their columns
        that the dot left out.
        """
        added = offset_terms([*self.offsets, *offsets])[len(self.offsets) :]
        return " + ".join([self._formula.with_dot_less(self._left_out), *added])

    def _expression(self, atom: Atom) -> Expression:
        if atom not in self._read:
            text, code = atom
            if code:
                self._read[atom] = read_expression(text, self._columns)
            elif text in self._columns:
                self._read[atom] = Expression(text, [Part.of(Name(self._columns[text]))])
            else:
                raise unknown_column(text, self._columns)
        return self._read[atom]

    def _responses(self, atom: Atom) -> list[Part]:
        expression = self._expression(atom)
        several = (
            isinstance(p.node, Learned) and p.node.transform.fields for p in expression.parts
        )
        if expression.role == "offset" or any(several):
            raise FormulaError(f"{expression.name} cannot be a response")
        return expression.parts

    def _product(self, atoms: Sequence[Atom]) -> tuple[Part, ...]:
        """Two spellings of one call are one part."""
        parts = [(self._part(atom), atom[1]) for atom in atoms]
        return tuple(dict.fromkeys(self._parts.setdefault((p.name, c), p) for p, c in parts))

    def _group(self, atom: Atom) -> Part:
        """What stands after a bar is a factor, whatever its type and however many its levels."""
        part = self._part(atom)
        factor = replace(part.factor or Factor(), limited=False)
        return self._groups.setdefault(part.name, replace(part, factor=factor))

    def _part(self, atom: Atom) -> Part:
        expression = self._expression(atom)
        if expression.role is not None:
            where = "a term of its own" if expression.role == "offset" else "left of '~'"
            raise FormulaError(f"{expression.name} must be {where}")
        (part,) = expression.parts
        return part


def as_regressor(part: Part, head: Columns) -> Part:
    """The part, as a factor if its values are labels."""
    if part.factor is None and _labels(part, head) is not None:
        return replace(part, factor=Factor())
    return part


def as_response(part: Part, head: Columns, *, labels: bool) -> Part:
    """The part, which may be a factor only if the model takes `labels`. True and False are not."""
    if part.factor is not None and not labels:
        raise FormulaError(
            f"the response of this model must be a number, not the factor {part.name}"
        )
    found = _labels(part, head)
    if part.factor is not None or found is None or is_logical(found):
        return part
    if labels:
        return replace(part, factor=Factor(deliberate=True))
    if isinstance(part.node, Name) and len(found) == 2:
        raise DataError(
            f"the model needs numbers in {part.name}, but it has the two labels {found[0]!r} and "
            f"{found[1]!r}; for such an outcome use hm.logit, or model='logit'"
        )
    if isinstance(part.node, Name):
        numbers(part.name, head[part.node.text])
    return part


def response_levels(responses: Sequence[Part], head: Columns) -> tuple[Hashable, ...] | None:
    """(False, True) for one logical response, the levels of a factor, otherwise None."""
    first = responses[0]
    if len(responses) == 1 and first.factor is None and is_logical(_labels(first, head)):
        return LOGICAL
    return first.levels


def _labels(part: Part, head: Columns) -> tuple[object, ...] | None:
    if isinstance(part.node, Name):
        return head[part.node.text].labels
    no_rows = {name: take(head[name], slice(0), None) for name in part.variables}
    return part.node.evaluate(no_rows).labels

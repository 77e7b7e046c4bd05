"""A formula meets its data: names become columns, and each part is a number or a factor."""

from collections.abc import Collection, Mapping

from hatmatrix.data.formulas.expressions import Expression, normal, read_expression, unknown_column
from hatmatrix.data.formulas.factors import Factor
from hatmatrix.data.formulas.grammar import Atom, Formula
from hatmatrix.data.formulas.nodes import Columns, Learned, Name, numbers
from hatmatrix.data.formulas.terms import Part
from hatmatrix.data.rows.screening import take
from hatmatrix.data.sources.columns import is_logical
from hatmatrix.errors import FormulaError


class BoundFormula:
    """The parts of a formula. The dot leaves out responses, offsets and the `reserved` columns."""

    def __init__(
        self, formula: Formula, columns: Mapping[str, str], reserved: Collection[str]
    ) -> None:
        self._columns = columns
        self._read: dict[Atom, Expression] = {}
        self._parts: dict[Atom, Part] = {}
        self.responses = [part for atom in formula.responses for part in self._responses(atom)]
        taken = {*reserved, *(name for part in self.responses for name in part.variables)}
        for expression in map(self._expression, formula.regressor_atoms()):
            if expression.role == "offset" and isinstance(expression.nodes[0], Name):
                taken.add(expression.nodes[0].text)
        others = dict.fromkeys(columns.values()) if ("dot", None) in formula.right else ()
        self.intercept, products = formula.expand([normal(n) for n in others if n not in taken])
        self.offsets: list[Part] = []
        terms: dict[frozenset[Part], tuple[Part, ...]] = {}
        for atoms in products:
            if len(atoms) == 1 and atoms[0][1] and self._expression(atoms[0]).role == "offset":
                (node,) = self._expression(atoms[0]).nodes
                self.offsets.append(Part(node.text, node))
            else:
                # Two spellings of one call are one part.
                parts = tuple(dict.fromkeys(map(self._part, atoms)))
                terms.setdefault(frozenset(parts), parts)
        self.products = list(terms.values())
        self.parts = list(self._parts.values())
        names = {part.name for part in self.responses}
        if both := [
            parts[0].name for parts in self.products if len(parts) == 1 and parts[0].name in names
        ]:
            raise FormulaError(f"{both[0]} is on both sides of the formula; take it off the right")

    def _expression(self, atom: Atom) -> Expression:
        if atom not in self._read:
            text, code = atom
            if code:
                self._read[atom] = read_expression(text, self._columns)
            elif text in self._columns:
                self._read[atom] = Expression(self._columns[text], (Name(self._columns[text]),))
            else:
                raise unknown_column(text, self._columns)
        return self._read[atom]

    def _responses(self, atom: Atom) -> list[Part]:
        expression = self._expression(atom)
        several = (isinstance(n, Learned) and n.transform.fields for n in expression.nodes)
        if expression.role == "offset" or any(several):
            raise FormulaError(f"{expression.name} cannot be a response")
        if expression.role == "cbind":
            return [Part(node.text, node) for node in expression.nodes]
        return [Part(expression.name, expression.nodes[0], expression.factor)]

    def _part(self, atom: Atom) -> Part:
        expression = self._expression(atom)
        if expression.role is not None:
            where = "a term of its own" if expression.role == "offset" else "left of '~'"
            raise FormulaError(f"{expression.name} must be {where}")
        key = (expression.name, atom[1])
        if key not in self._parts:
            self._parts[key] = Part(expression.name, expression.nodes[0], expression.factor)
        return self._parts[key]


def settle_regressor(part: Part, head: Columns) -> None:
    """Make a part a factor if its values are labels."""
    if part.factor is None and _labels(part, head) is not None:
        part.factor = Factor()


def settle_response(part: Part, head: Columns, *, labels: bool) -> bool:
    """Let a response be a factor only if the model takes `labels`; say whether it is logical."""
    found = _labels(part, head)
    if part.factor is None and is_logical(found):
        return True
    if labels and part.factor is None and found is not None:
        part.factor = Factor(deliberate=True)
    elif not labels and part.factor is not None:
        raise FormulaError(
            f"the response of this model must be a number, not the factor {part.name}"
        )
    elif not labels and isinstance(part.node, Name):
        numbers(part.name, head[part.node.text])
    return False


def _labels(part: Part, head: Columns) -> tuple[object, ...] | None:
    if isinstance(part.node, Name):
        return head[part.node.text].labels
    no_rows = {name: take(head[name], slice(0), None) for name in part.variables}
    return part.node.evaluate(no_rows).labels

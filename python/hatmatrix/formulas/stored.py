"""A schema as JSON, and back. This is part of format 1 of saved models, so no key may change.

A part is stored as its code, and what it learned from the data. Loading reads the code as a formula
is read, within the same limits, and puts the learned state back.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, TypeAlias

from hatmatrix import labels
from hatmatrix.errors import DataError
from hatmatrix.formulas.expressions import read_expression, spellings
from hatmatrix.formulas.factors import Factor
from hatmatrix.formulas.limits import check_expansion, check_levels
from hatmatrix.formulas.matrices import MatrixSchema, array_response
from hatmatrix.formulas.nodes import Call, Name, State
from hatmatrix.formulas.powers import ShiftedPower
from hatmatrix.formulas.random_terms import Bar
from hatmatrix.formulas.schema import FormulaSchema, Schema, Variable
from hatmatrix.formulas.syntax import brief
from hatmatrix.formulas.terms import OFFSET, Part, Term, coded_width
from hatmatrix.sources.protocol import DATE_UNIT, DURATION_UNIT, argument_key, key_name

Json: TypeAlias = Mapping[str, Any]

_HOLDS = {
    "dates": Variable(unit=DATE_UNIT),
    "durations": Variable(unit=DURATION_UNIT),
    "labels": Variable(numeric=False),
}


def schema_json(schema: Schema) -> dict[str, Any]:
    words = {kind: word for word, kind in _HOLDS.items()}
    bars = schema.bars if isinstance(schema, FormulaSchema) else ()
    random = [part for bar in bars for term in bar.slopes for part in term.factors]
    groups = list(dict.fromkeys(part for bar in bars for part in bar.factors))
    needed = {*schema.variables, *(name for part in random + groups for name in part.variables)}
    kinds = {name: kind for name, kind in schema.kinds.items() if name in needed}
    saved: dict[str, Any] = {
        "kind": "matrix" if isinstance(schema, MatrixSchema) else "formula",
        "intercept": schema.intercept,
        "responses": _listed(schema.responses),
        "response_parts": [*map(_part_json, schema.response_parts)],
        "response_levels": _listed(schema.response_levels),
        "left_side": schema.left_side,
        "offsets": [*map(_part_json, schema.offsets)],
        "holds": {str(name): words[replace(kind, order=None)] for name, kind in kinds.items()},
    }
    if orders := {str(name): _listed(kind.order) for name, kind in kinds.items() if kind.order}:
        saved["orders"] = orders
    if schema.absorbed:
        saved["absorbed"] = [*map(_absorbed_json, schema.absorbed)]
    if isinstance(schema, MatrixSchema):
        return saved | {
            "width": schema.full_width,
            "names": _listed(schema.given),
            "separate": schema.separate,
            "chosen": _listed(schema.chosen),
            "powers": [*map(_part_json, schema.powers.values())],
        }
    assert isinstance(schema, FormulaSchema)
    places = {part: place for place, part in enumerate(dict.fromkeys([*schema.parts, *random]))}
    if bars:
        saved["groups"] = [*map(_part_json, groups)]
        saved["bars"] = [_bar_json(bar, groups, places) for bar in bars]
    return saved | {
        "formula": schema.typed,
        "parts": [*map(_part_json, places)],
        "terms": [_term_json(term, places) for term in schema.terms],
        "skipped": _listed(schema.skipped),
    }


def read_schema(saved: Json) -> Schema:
    try:
        return _schema(saved)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise DataError(f"the model's schema cannot be read: {brief(problem)}") from None


def _schema(saved: Json) -> Schema:
    levels = saved["response_levels"]
    kinds = {name: _HOLDS[word] for name, word in saved["holds"].items()}
    for name, order in saved.get("orders", {}).items():
        kinds[name] = replace(kinds[name], order=_labels(order))
    shared: dict[str, Any] = {
        "intercept": _of_type(saved["intercept"], bool),
        "responses": _names(saved["responses"]),
        "response_parts": tuple(map(_part, saved["response_parts"])),
        "response_levels": None if levels is None else _labels(levels),
        "left_side": _of_type(saved["left_side"], str | None),
        "offsets": tuple(map(_part, saved["offsets"])),
        "kinds": kinds,
        "absorbed": tuple(map(_absorbed, saved.get("absorbed", ()))),
    }
    responses, sources = len(shared["responses"]), len(shared["response_parts"])
    one_for_each_class = sources == 1 and responses == len(levels or ()) > 0
    if not (responses == sources > 0 or one_for_each_class):
        raise ValueError("it needs a part for each response")
    if saved["kind"] == "matrix":
        width = _of_type(saved["width"], int)
        given = None if saved["names"] is None else _names(saved["names"])
        if width < 0 or (given is not None and len(given) != width):
            raise ValueError("it needs a name for each column")
        return MatrixSchema(
            **shared,
            full_width=width,
            given=given,
            separate=_of_type(saved["separate"], bool),
            chosen=None if saved["chosen"] is None else _places(saved["chosen"], width),
            powers={part.variables[0]: part for part in map(_part, saved["powers"])},
        )
    if saved["kind"] != "formula":
        raise ValueError(f"its kind is {saved['kind']!r}")
    parts = [*map(_part, saved["parts"])]
    groups = [_part(group, limited=False) for group in saved.get("groups", ())]
    return FormulaSchema(
        **shared,
        typed=_of_type(saved["formula"], str | None),
        coded_terms=_terms(saved["terms"], parts),
        bars=tuple(_bar(bar, groups, parts) for bar in saved.get("bars", ())),
        skipped=_names(saved["skipped"]),
    )


def _bar_json(bar: Bar, groups: Sequence[Part], places: Mapping[Part, int]) -> Json:
    return {
        "groups": [groups.index(part) for part in bar.factors],
        "intercept": bar.intercept,
        "slopes": [_term_json(term, places) for term in bar.slopes],
        "correlated": bar.correlated,
    }


def _bar(saved: Json, groups: Sequence[Part], parts: Sequence[Part]) -> Bar:
    return Bar(
        tuple(groups[place] for place in _places(saved["groups"], len(groups))),
        _of_type(saved["intercept"], bool),
        _terms(saved["slopes"], parts),
        _of_type(saved["correlated"], bool),
    )


def _term_json(term: Term, places: Mapping[Part, int]) -> Json:
    return {
        "name": labels.to_json(term.name),
        "parts": [places[part] for part in term.factors],
        "codings": [
            [{"part": places[part], "reduced": reduced} for part, reduced in coding]
            for coding in term.codings
        ],
        "leans_on": _listed(term.leans_on),
    }


def _terms(saved: Sequence[Json], parts: Sequence[Part]) -> tuple[Term, ...]:
    terms, start, expanded = [], 0, 0
    for term in saved:
        (name,) = _names([term["name"]])
        own = {place: parts[place] for place in _places(term["parts"], len(parts))}
        codings = tuple(
            tuple((own[entry["part"]], _of_type(entry["reduced"], bool)) for entry in coding)
            for coding in term["codings"]
        )
        if not own or not all(codings):
            raise ValueError(f"{name} has no parts")
        width = coded_width(codings)
        if any(part.expands for part in own.values()):
            expanded += width
            check_expansion(name, expanded)
        columns = range(start, start + width)
        terms.append(Term(name, columns, tuple(own.values()), codings, _names(term["leans_on"])))
        start += width
    return tuple(terms)


def _part_json(part: Part) -> Json:
    node, name = part.node, labels.to_json(part.name)
    if isinstance(node, Call) and isinstance(node.function, ShiftedPower):
        power = {key: float(value) for key, value in asdict(node.function).items()}
        assert part.base is not None
        return {"name": name, "base": _part_json(part.base), **power}
    saved: dict[str, Any]
    if part.code is not None or not isinstance(node, Name):
        saved = {"code": name, "columns": _listed(part.variables)}
    elif node.text == part.name:
        saved = {"column": name}
    else:
        saved = {"array": "offset" if node.text == OFFSET else "response", "name": name}
    states = [_state_json(lesson.state) for lesson in part.lessons()]
    if part.factor is not None:
        saved["factor"] = states.pop()
    return saved | {"learned": states} if states else saved


def _part(saved: Json, *, limited: bool = True) -> Part:
    (name,) = _names([saved.get("code", saved.get("column", saved.get("name")))])
    if "base" in saved:
        shift, scale, power = map(_number, (saved["shift"], saved["scale"], saved["power"]))
        return _part(saved["base"]).raised(name, ShiftedPower(shift, scale, power))
    if "code" in saved:
        (part,) = read_expression(name, spellings(_names(saved["columns"]))).parts
        part = replace(part, name=name)
    elif "column" in saved:
        part = Part(name, Name(name))
    else:
        part = Part(name, Name(OFFSET)) if saved["array"] == "offset" else array_response(name)
    states = list(saved.get("learned", ()))
    if "factor" in saved:
        part = replace(part, factor=replace(part.factor or Factor(name=name), limited=limited))
        states.append(saved["factor"])
    else:
        part = replace(part, factor=None)
    lessons = part.lessons()
    if len(states) != len(lessons):
        raise ValueError(f"{name} has {len(states)} learned states, and needs {len(lessons)}")
    pairs = zip(lessons, states, strict=True)
    return part.with_states(_state(lesson.name, lesson.state, state) for lesson, state in pairs)


def _absorbed_json(part: Part) -> Json:
    key = part.node.text
    origin = {"column" if key == key_name(key) else "array": labels.to_json(key_name(key))}
    return {"name": labels.to_json(part.name), **origin, "levels": _listed(part.levels)}


def _absorbed(saved: Json) -> Part:
    name, key = _names([saved["name"], saved.get("column", saved.get("array"))])
    factor = _state(name, Factor(name=name, limited=False), saved)
    assert isinstance(factor, Factor)
    return Part(name, Name(key if "column" in saved else argument_key(key)), factor)


def _state_json(state: State) -> Json:
    if isinstance(state, Factor):
        saved = {"levels": _listed(state.levels)}
        if state.given_positions is not None and tuple(state.positions) != state.levels:
            saved["values"] = _listed(tuple(state.positions))
            saved["positions"] = list(state.positions.values())
        return saved
    found = {key: getattr(state, key) for key in state.STATE}
    return {k: _listed(v) if isinstance(v, tuple) else labels.to_json(v) for k, v in found.items()}


def _state(name: str, blank: State, saved: Json) -> State:
    if isinstance(blank, Factor):
        levels = _labels(saved["levels"])
        if blank.limited:
            check_levels(name, len(levels))
        values = _labels(saved["values"]) if "values" in saved else levels
        places = _places(saved.get("positions", range(len(levels))), len(levels))
        positions = dict(zip(values, places, strict=True))
        if not len(levels) == len(set(levels)) == len(set(positions.values())) > 0:
            raise ValueError(f"the levels of {name} must differ, and each must have a value")
        return replace(blank, levels=levels, given_positions=positions)
    state: dict[str, Any] = {}
    for key in blank.STATE:
        several = isinstance(getattr(blank, key), tuple)
        state[key] = tuple(map(_number, saved[key])) if several else _number(saved[key])
    fitted = replace(blank, **state)
    if not fitted.is_fitted():
        raise ValueError(f"the learned state does not suit {name}")
    return fitted


def _listed(values: Sequence[Any] | None) -> list[Any] | None:
    return None if values is None else [*map(labels.to_json, values)]


def _labels(saved: object) -> tuple[Any, ...]:
    return tuple(map(labels.from_json, _of_type(saved, list)))


def _names(saved: object) -> tuple[str, ...]:
    return tuple(_of_type(name, str) for name in _labels(saved))


def _number(saved: object) -> float:
    return float(_of_type(labels.from_json(saved), int | float))


def _places(saved: Sequence[int], count: int) -> tuple[int, ...]:
    if not all(type(place) is int and 0 <= place < count for place in saved):
        raise ValueError(f"a position is not among the {count} that there are")
    return tuple(saved)


def _of_type(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is of the wrong type")
    return value

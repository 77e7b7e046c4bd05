"""What each command computes: a call of the library with the options that were typed."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pandas as pd

import hatmatrix as hm
from hatmatrix.cli.arguments import UsageError
from hatmatrix.cli.inputs import Options, check_taken, take, take_data, take_destination
from hatmatrix.cli.output import Answer
from hatmatrix.cli.predict import predict
from hatmatrix.errors import check_fraction
from hatmatrix.extras import require
from hatmatrix.formulas.grammar import parse
from hatmatrix.models.description import data_note, model_title
from hatmatrix.report import Report
from hatmatrix.report.text import as_text

# The summary figures of each model, for JSON.
_OF_LIKELIHOOD = ("df_resid", "deviance", "null_deviance", "loglik", "aic", "bic")
_MEASURES = {
    "ols": ("n", "rank", "df_resid", "rss", "sigma", "r2", "adj_r2", "loglik", "aic", "bic"),
    "mixed": ("n", "n_groups", "method", "sigma", "loglik", "aic", "bic"),
    "ridge": ("n", "penalty", "df", "rss", "r2", "loo", "gcv"),
    "pcr": ("n", "components", "rss", "r2"),
    "pls": ("n", "components", "rss", "r2"),
    "logit": ("n", "event", *_OF_LIKELIHOOD, "dispersion"),
    "probit": ("n", "event", *_OF_LIKELIHOOD, "dispersion"),
    "poisson": ("n", *_OF_LIKELIHOOD, "dispersion"),
    "negative_binomial": ("n", *_OF_LIKELIHOOD, "theta"),
}


def _fit(options: Options) -> Answer:
    formula = options.pop("formula")
    model = options.pop("model", "mixed" if parse(formula, random=True).bars else "ols")
    data = take_data(options)
    destination = take_destination(options, data)
    level = take(options, "level")
    estimator = getattr(hm, model)
    check_taken(options, estimator, f"--model {model}")
    if level and model == "ridge":
        raise UsageError("--model ridge does not take --level, since its table has no intervals")
    if level:
        check_fraction("level", level["level"])
    fit = estimator(formula, data, **options)
    measures = (*_MEASURES[model], "within_r2") if "absorb" in options else _MEASURES[model]
    if destination:
        fit.save(destination)
    facts = {"formula": formula} | {name: getattr(fit, name) for name in measures}
    if model == "mixed":
        facts["variances"] = fit.variances.reset_index().to_dict("records")
    return Answer(
        lambda: [_at_level(fit, level["level"]) if level else str(fit)],
        lambda: _by_term(fit.table(**level)),
        facts,
    )


def _by_term(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename_axis([*table.index.names[:-1], "term"]).reset_index()


def _at_level(fit: Any, level: float) -> str:
    """The fit's report, with intervals at this level in place of its own at 95%."""
    usual, table = fit._report(), fit.table(level=level)
    parts, names = list(usual.parts), fit.coef.index
    tables = [at for at, part in enumerate(parts) if isinstance(part, pd.DataFrame)]
    at = next((at for at in tables if parts[at].index.equals(names)), None)
    if at is not None and names.equals(table.index):
        table = parts[at].assign(lower=table["lower"], upper=table["upper"])
    # The report of several responses has no intervals, and that of a spectrum no coefficients.
    place = slice(tables[0], tables[0]) if at is None else slice(at, at + 1)
    parts[place] = [table, f"Intervals are at {100 * level:g}%."]
    return as_text(Report(usual.title, parts))


def _select(options: Options) -> Answer:
    formula, data = options.pop("formula"), take_data(options)
    destination = take_destination(options, data)
    # The two responses of a logit model are its events and its failures.
    several = options["model"] == "ols" and len(parse(formula).responses) > 1
    if destination and several:
        raise UsageError("--save writes one model, so give one response")
    chosen = take(options, "size")
    if chosen and not destination:
        raise UsageError("--size says which model --save writes; to limit the search, --max-size")
    with _client(options.pop("scheduler", None)) as client:
        found = hm.best_subsets(formula, data, client=client, **options)
    if destination:
        found.best(**chosen).save(destination)
    facts = {"formula": formula, "n": found.n, "proven": found.proven, "gap": found.gap}
    if options["model"] == "logit":
        facts["event"] = found.event
    table = (lambda: found.table().reset_index("response")) if several else found.table
    return Answer(lambda: [str(found)], table, facts)


def _client(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    require("distributed", "dask")
    from distributed import Client

    # Not the default, so that only the search goes to the cluster.
    client: AbstractContextManager[Any] = Client(address, set_as_default=False)
    return client


def _anova(options: Options) -> Answer:
    formula, data = options.pop("formula"), take_data(options)
    own = take(options, "type", "random")
    is_mixed = bool(parse(formula, random=True).bars)
    if is_mixed and "random" in own:
        raise UsageError("a formula with a bar has its random terms already; leave out --random")
    fit = (hm.mixed if is_mixed else hm.ols)(formula, data, **options)
    table = hm.anova(fit, **own)
    title = model_title("Analysis of variance", fit.schema)
    method = "The tests are of a mixed model by REML, on Satterthwaite's df." if is_mixed else ""
    report = Report(title, [table, method, data_note(fit.schema, fit.n_dropped)])
    facts = {"formula": formula, "n": fit.n}
    return Answer(lambda: [as_text(report)], lambda: _by_term(table), facts)


COMMANDS = {"fit": _fit, "select": _select, "anova": _anova, "predict": predict}

"""The command's arguments. Each flag is the option of the same name in Python."""

import argparse
import re
from typing import NoReturn

import hatmatrix as hm

EXAMPLES = """\
examples:
  hatmatrix select diabetes "y ~ .**2" --criterion bic
  hatmatrix select birthwt "low ~ age + lwt + race + smoke + ht + ui" --model logit
  hatmatrix fit sales.csv "price ~ area + zone" --format json
  hatmatrix fit birthwt "low ~ lwt + smoke" --model logit --save model.json
  hatmatrix fit sleepstudy "Reaction ~ Days + (Days | Subject)"
  hatmatrix predict model.json new.csv --interval mean --keep id --format csv
  hatmatrix anova "trial-*.parquet" "yield ~ block + variety"
"""


class UsageError(Exception):
    """The arguments cannot be understood."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)  # argparse would print the whole usage first


class _ShowVersion(argparse.Action):
    """argparse's own needs the version beforehand, and looking it up would slow every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> NoReturn:
        print(f"hatmatrix {hm.__version__}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    """Options that are not typed stay unset, so that the functions' own defaults hold."""
    parser = _Parser(
        prog="hatmatrix",
        description="Linear models on a CSV or Parquet file of any size, or a bundled data set.",
        epilog=EXAMPLES,
        argument_default=argparse.SUPPRESS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose, add_own in (
        ("fit", "fit a model", _add_fit),
        ("select", "find the best subsets of a model's terms", _add_select),
        ("anova", "make an analysis of variance table", _add_anova),
        ("predict", "predict each row of a file from a saved model", _add_predict),
    ):
        command = commands.add_parser(
            name, help=purpose, description=purpose, argument_default=argparse.SUPPRESS
        )
        add_own(command)
        add = command.add_argument
        add("--format", choices=("text", "csv", "json"), default="text", help="default: text")
        add("--weights", metavar="COLUMN", help="weights, inversely proportional to the variances")
        add("--offset", metavar="COLUMN", help="a predictor whose coefficient is fixed at 1")
        add("--threads", type=int, metavar="N", help="threads to use (default: every CPU)")
        add("--progress", action=argparse.BooleanOptionalAction, help="default: on in a terminal")
        _add_reader(command.add_argument_group("CSV options (an error says if one is needed)"))
    return parser


def _add_data(command: argparse.ArgumentParser, *, formula: bool = True) -> None:
    add = command.add_argument
    add("data", nargs="+", help="files, a glob, a Parquet folder, or a bundled data set's name")
    if formula:
        add("formula", help='such as "y ~ x + g", in quotes; "y ~ ." takes every other column')
        missing = "rows with missing values: drop with a warning (default), drop silently, or stop"
        add("--missing", choices=("warn", "drop", "raise"), help=missing)


def _add_fit(command: argparse.ArgumentParser) -> None:
    _add_data(command)
    add = command.add_argument
    models = (
        "ols",
        "mixed",
        "ridge",
        "pcr",
        "pls",
        "logit",
        "probit",
        "poisson",
        "negative_binomial",
    )
    add(
        "--model",
        choices=models,
        metavar="NAME",
        help=f"{', '.join(models)} (default: ols, or mixed if the formula has a term like (1 | g))",
    )
    add("--save", metavar="FILE", help="write the model as JSON, for `predict`")
    add("--level", type=float, help="confidence level (default: 0.95); not for ridge")
    add = command.add_argument_group(
        "ols, logit, probit, poisson and negative_binomial"
    ).add_argument
    robust = "HC0 to HC3 give robust standard errors (default: classical)"
    add("--covariance", choices=("classical", "HC0", "HC1", "HC2", "HC3"), help=robust)
    clustered = "cluster the standard errors by this column; repeat for two-way clustering"
    add("--cluster", action="append", metavar="COLUMN", help=clustered)
    _add_absorb(command.add_argument_group("ols"))
    add = command.add_argument_group("mixed").add_argument
    add("--method", choices=("reml", "ml"), help="estimation method (default: reml)")
    add = command.add_argument_group("ridge, pcr and pls").add_argument
    steps = "snv, msc or savgol:WINDOW:ORDER[:DERIVATIVE]; repeatable, and done in that order"
    add("--preprocess", action="append", type=_step, metavar="STEP", help=steps)
    add("--scale-responses", action="store_true", help="pls: standardise the responses")
    add("--scale", action=argparse.BooleanOptionalAction, help="standardise X (default: yes)")
    add("--penalty", type=_number_or_word, help="ridge: a number, loo (the default), gcv, hkb, ...")
    add("--components", type=_number_or_word, help="a number, cv (the default) or one-se")
    add("--max-components", type=int, metavar="N", help="pls: the most components to try")
    add("--variance", type=float, metavar="SHARE", help="pcr: the share of X's variance to keep")
    add("--folds", type=_number_or_word, help="number of folds (default: 10), or loo")
    add("--groups", metavar="COLUMN", help="rows of one group stay in one fold")
    add("--seed", type=int, metavar="N", help="for the random folds (default: 0)")
    add = command.add_argument_group("poisson, and grouped logit and probit").add_argument
    add("--dispersion", choices=("fixed", "estimate"), help="estimate: allow for overdispersion")
    _add_events(of_events := command.add_argument_group("logit and probit"))
    add = of_events.add_argument
    add("--firth", action="store_true", help="logit: Firth's penalty, for finite estimates")
    prevalence = "logit: the share of cases in the population, for a case-control sample"
    add("--prevalence", type=float, metavar="SHARE", help=prevalence)


def _add_select(command: argparse.ArgumentParser) -> None:
    _add_data(command)
    add = command.add_argument
    add("--model", metavar="NAME", default="ols", help="ols (the default), logit or poisson")
    add("--save", metavar="FILE", help="write the best model (by default by BIC), for `predict`")
    add("--size", type=int, metavar="N", help="with --save: write the best model of this size")
    add("--n-best", type=int, metavar="N", help="models to keep of each size (default: 1)")
    add("--max-size", type=int, metavar="N", help="largest size, without the intercept")
    add("--count", choices=("columns", "terms"), help="the unit of size (default: columns)")
    add("--ridge", type=float, metavar="PENALTY", help="rank by the RSS plus this ridge penalty")
    add("--include", action="append", metavar="TERM", help="a term in every model; repeatable")
    criteria = "aic, aicc, bic, ebic, cp, adj_r2, mdl, or a penalty per parameter"
    add("--criterion", type=_number_or_word, help=f"find only the best model by {criteria}")
    margins = "whether an interaction or a power needs its lower-order terms (default: yes)"
    add("--hierarchy", action=argparse.BooleanOptionalAction, help=margins)
    add("--time-limit", type=seconds, metavar="SECONDS", help="seconds (default: 60), or none")
    add("--scheduler", metavar="ADDRESS", help="run the search on this Dask cluster")
    _add_absorb(command.add_argument_group("ols"))
    _add_events(command.add_argument_group("logit"))


def _add_absorb(group: argparse._ActionsContainer) -> None:
    meaning = "fixed effects for this factor, which may have any number of levels; repeatable"
    group.add_argument("--absorb", action="append", metavar="COLUMN", help=meaning)


def _add_events(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--event", metavar="LABEL", help="the outcome modelled (default: 1, or the later label)")
    add("--trials", metavar="COLUMN", help="numbers of trials, if the response counts events")


def _add_anova(command: argparse.ArgumentParser) -> None:
    _add_data(command)
    add = command.add_argument
    add("--type", type=int, choices=(1, 2, 3), help="type of sums of squares (default: 2)")
    add("--random", action="append", metavar="FACTOR", help="a random factor; repeatable")
    _add_absorb(command)


def _add_predict(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", help="a file that --save, or a fit's `save`, wrote")
    _add_data(command, formula=False)
    add("--interval", choices=("mean", "prediction"), help="adds the columns se, lower and upper")
    add("--level", type=float, help="confidence level (default: 0.95)")
    add("--unseen", choices=("raise", "nan"), help="for a new factor level (default: raise)")
    add("--keep", nargs="+", action="extend", metavar="COLUMN", help="copy these to the output")
    add("--population", action="store_true", help="mixed models: omit the random effects")
    kinds = "for log(y) or Box-Cox: the median or mean of y itself; for PLS-DA: class or scores"
    add("--kind", choices=("median", "mean", "class", "scores"), help=kinds)


def _add_reader(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--delimiter", metavar="CHARACTER", help="the separator; 'tab' for a tab")
    add("--decimal", metavar="MARK", help="the decimal mark, '.' or ','")
    add("--thousands", metavar="MARK", help="the thousands separator")
    add("--encoding", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--names", metavar="A,B,...", help="column names, for a file with no header")
    add("--skip-rows", type=int, metavar="N", help="lines to skip above the header")
    add("--skip-after-header", type=int, metavar="N", help="lines to skip below it, such as units")
    add("--skip-footer", type=int, metavar="N", help="lines to skip at the end, such as totals")
    add("--missing-values", action="append", metavar="TEXT", help="read as missing; repeatable")
    add("--factors", action="append", metavar="COLUMN", help="read as a factor; repeatable")
    add("--units", action="append", metavar="TEXT", help="strip this from numbers; repeatable")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")


def _number_or_word(text: str) -> float | str:
    """The function that takes the option knows which words are allowed."""
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text.lower()


def _step(text: str) -> object:
    name, *numbers = text.lower().split(":")
    if name in ("snv", "msc") and not numbers:
        return name
    if name != "savgol" or len(numbers) not in (2, 3) or not all(map(str.isdecimal, numbers)):
        raise UsageError(f"--preprocess takes snv, msc or the like of savgol:15:2:1, not {text!r}")
    window, order, derivative = map(int, [*numbers, "0"][:3])
    try:
        return hm.savgol(window, order, derivative=derivative)
    except hm.DataError as error:  # argparse would hide the reason
        raise UsageError(str(error)) from None


def seconds(text: str) -> float | None:
    """None for "none". argparse quotes the name of this function when the text is neither."""
    return None if text.lower() == "none" else float(text)


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def in_flags(message: str) -> str:
    """A message of the library, with its options spelled as the command takes them."""
    message = re.sub(r"csv_file\(\.\.\., .*?\) or (?=--)", "", message)
    message = message.replace("is not one of None, ", "is not one of ")
    message = re.sub(r"\b(hierarchy|scale)=False", r"--no-\1", message)
    message = re.sub(r"\b(firth|scale)=True", r"--\1", message)
    names = (
        "weights|offset|missing|threads|covariance|cluster|level|n_best|max_size|include|criterion"
        "|time_limit|type|random|delimiter|decimal|thousands|encoding|skip_\\w+|date_format|names"
        "|penalty|(?:max_)?components|variance|folds|groups|seed|event|trials|prevalence|interval"
        "|absorb|unseen|kind|count|ridge|model|size|preprocess"
    )
    return re.sub(rf"(?<![\w'\"(-])({names})=\s?", lambda found: f"{flag(found[1])} ", message)

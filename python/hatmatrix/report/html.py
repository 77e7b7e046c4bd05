"""A report as HTML for notebooks. Every string passes through `_element`, which escapes it."""

from html import escape

from hatmatrix.printing import printable
from hatmatrix.report.cells import CellTable, cell
from hatmatrix.report.parts import Facts, Report, Section


def as_html(report: Report) -> str:
    body = "".join(map(_section, report.parts))
    # The classes keep Jupyter from typesetting a name such as $x$ as mathematics.
    classes = "hatmatrix tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><p>{_element("strong", report.title)}</p>{body}</div>'


def _element(tag: str, text: str, align: str = "") -> str:
    style = f' style="text-align:{align}"' if align else ""
    return f"<{tag}{style}>{escape(printable(text))}</{tag}>"


def _section(section: Section) -> str:
    if isinstance(section, str):
        return _element("p", section) if section else ""
    if isinstance(section, Facts):
        facts = (
            f"{_element('span', label)}&nbsp;{_element('strong', cell(value, label))}"
            for label, value in section.values.items()
        )
        return f"<p>{' &emsp; '.join(facts)}</p>"
    return _table(CellTable.of(section))


def _table(table: CellTable) -> str:
    columns = table.index + table.columns
    aligns = ["right" if column.numeric else "left" for column in columns]
    tags = ["th"] * len(table.index) + ["td"] * len(table.columns)
    head = "".join(
        _element("th", c.heading, align) for c, align in zip(columns, aligns, strict=True)
    )
    rows = "".join(
        f"<tr>{''.join(map(_element, tags, row, aligns))}</tr>"
        for row in zip(*(column.cells for column in columns), strict=True)
    )
    caption = _section(table.caption)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>{caption}"

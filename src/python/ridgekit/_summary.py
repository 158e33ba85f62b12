"""The table of a posterior, as text and as HTML."""

import html
import itertools
import math
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._input import CLASSICAL, Array, Data, ErrorKind, ErrorRule, Floats, Layout, Model

# A longer table first loses the levels of its long categories, and then its middle.
_MOST_TERMS, _MOST_LEVELS = 100, 10
_MOST_TARGETS = 20


class Section(NamedTuple):
    """Of one target."""

    name: Hashable | None
    facts: dict[str, Any]
    columns: dict[str, Floats]


class _Table(NamedTuple):
    title: str
    facts: str
    rows: list[list[str]]  # a row of one cell says what is left out


def _name_of(rule: ErrorRule) -> str:
    if rule.kind == ErrorKind.CLUSTERED:
        return "clustered" if len(rule.clusters) == 1 else "clustered two ways"
    if rule.kind == ErrorKind.NEWEY_WEST:
        return f"Newey-West, {rule.lags} {'lag' if rule.lags == 1 else 'lags'}"
    return rule.kind.name


def describe_errors(model: Model, data: Data | None = None, rule: ErrorRule = CLASSICAL) -> str:
    """What a reader of the table must know of its standard errors."""
    precision = model.prior_precision
    is_penalised = np.count_nonzero(model.alpha) and (precision is None or precision.any())
    if rule is CLASSICAL:
        parts = ["posterior, with the penalty as the prior" if is_penalised else "classical"]
    else:
        parts = [_name_of(rule)]
        if is_penalised:
            parts.append("they leave out the bias from the penalty")
    if model.noise is not None or (data and data.row_noise is not None):
        parts.append("the noise is given")
    if data and isinstance(data.row_covariance, float):
        parts.append(f"the rows are AR(1) with rho = {data.row_covariance:.6g}")
    elif data and data.row_covariance is not None:
        parts.append("the rows have a given covariance")
    return "; ".join(parts)


def _printable(name: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))


def _width(text: str) -> int:
    """In the cells of a terminal."""
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )


def _number(value: float) -> str:
    if 1e4 <= abs(value) < 1e9:
        return f"{value:.0f}"
    return "0" if value == 0 else f"{value:#.4g}".removesuffix(".")


def _count_or_number(value: float) -> str:
    is_count = 1 <= value < 1e15 and abs(value - round(value)) < 1e-6
    return f"{round(value):,}" if is_count else _number(value)


def _cell(column: str, value: float) -> str:
    if column == "p_value":
        return "<0.0001" if value < 1e-4 else f"{value:.4f}"
    return f"{value:.2f}" if column == "statistic" and abs(value) < 1e6 else _number(value)


def _shown_terms(n_terms: int, layout: Layout) -> list[int | str]:
    """The place of each term to show, and a note in place of those that are left out."""
    shown: list[int | str] = list(range(n_terms))
    if n_terms > _MOST_TERMS and (categories := layout.categories):
        for j, block in reversed(list(categories.categorical())):
            if (count := block.stop - block.start) > _MOST_LEVELS:
                name = _printable(categories.column_name(j))
                shown[block.start : block.stop] = [f"{name}: {count:,} levels, in to_frame()"]
    if (excess := len(shown) - _MOST_TERMS) > 1:
        shown[_MOST_TERMS // 2 : -_MOST_TERMS // 2] = [f"{excess:,} more rows, in to_frame()"]
    return shown


def _row(term: object, columns: dict[str, Floats], place: int) -> list[str]:
    if columns["estimate"][place] == columns["std_error"][place] == 0:
        return [_printable(term), "0", "0", *[""] * (len(columns) - 2)]
    if columns["std_error"][place] == math.inf:
        return [f"{_printable(term)}: not determined by the data"]
    return [_printable(term), *(_cell(name, own[place]) for name, own in columns.items())]


def _aligned(rows: Sequence[list[str]]) -> list[str]:
    full = [row for row in rows if len(row) > 1]
    widths = [max(map(_width, column)) for column in zip(*full, strict=True)]
    lines = []
    for row in rows:
        gaps = [" " * (width - _width(cell)) for width, cell in zip(widths, row, strict=False)]
        cells = [row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]
        lines.append("  ".join(cells).rstrip())
    return [lines[0], "-" * (sum(widths) + 2 * len(widths) - 2), *lines[1:]]


def _html_row(row: list[str], tag: str, n_columns: int) -> str:
    span = f' colspan="{n_columns}"' if len(row) == 1 else ""
    first = f'<{tag}{span} style="text-align: left">{html.escape(row[0])}</{tag}>'
    rest = (f'<{tag} style="text-align: right">{html.escape(cell)}</{tag}>' for cell in row[1:])
    return f"<tr>{first}{''.join(rest)}</tr>"


class Summary:
    """What `Posterior.summary` returns. It prints as a table, and a notebook shows it as HTML."""

    def __init__(
        self,
        errors: str,
        statistic: str,
        level: float,
        terms: Array,
        layout: Layout,
        sections: Iterable[Section],
        n_targets: int,
    ) -> None:
        self._heading = f"Standard errors: {errors}"
        share = f"{100 * float(level):.10g}%"
        self._header = ["term", "estimate", "std error", statistic, "p value"]
        self._header += [f"{share} lower", f"{share} upper"]
        shown = _shown_terms(len(terms), layout)
        self._tables = [
            _Table(
                "" if name is None else f"Target: {_printable(name)}",
                "   ".join(f"{fact}: {_count_or_number(v)}" for fact, v in facts.items()),
                [[j] if isinstance(j, str) else _row(terms[j], columns, j) for j in shown],
            )
            for name, facts, columns in itertools.islice(sections, _MOST_TARGETS)
        ]
        n_hidden = n_targets - len(self._tables)
        self._footer = [f"{n_hidden:,} more targets, in to_frame()"] if n_hidden else []

    def __repr__(self) -> str:
        blocks = [
            "\n".join(filter(None, [title, facts, *_aligned([self._header, *rows])]))
            for title, facts, rows in self._tables
        ]
        return "\n\n".join([self._heading, *blocks, *self._footer])

    def _repr_html_(self) -> str:
        # The classes keep a notebook from reading the dollar signs of names as mathematics.
        lines = ['<div class="tex2jax_ignore mathjax_ignore">', f"<p>{self._heading}</p>"]
        for title, facts, rows in self._tables:
            lead = f"<strong>{html.escape(title)}</strong><br>" if title else ""
            lines += [f'<p style="white-space: pre-wrap">{lead}{facts}</p>', "<table>"]
            lines += [f"<thead>{_html_row(self._header, 'th', 0)}</thead>", "<tbody>"]
            lines += [_html_row(row, "td", len(self._header)) for row in rows]
            lines += ["</tbody>", "</table>"]
        return "\n".join([*lines, *(f"<p>{note}</p>" for note in self._footer), "</div>"])

"""The report's charts, each as inline SVG. Users' names in them stay plain text."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ensembling.diagnostics import SizeCurve
from ensembling.leaderboard import Leaderboard
from ensembling.report.tables import Setting
from ensembling.table import PHASE_STARTS, Member

BLUE, GREY, ORANGE = "#2563eb", "#94a3b8", "#ea580c"
_PALETTE = (BLUE, ORANGE, "#16a34a", "#9333ea", "#0891b2")
_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "unshaken",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "legend.frameon": False,
}


@contextmanager
def chart_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, with fonts that matplotlib need not have.
        warnings.filterwarnings("ignore", message="Glyph|Matplotlib currently does not support")
        yield


def private_boards(board: Leaderboard, shown: Sequence[int], metric: str) -> Markup:
    """A ridge for each candidate, the first at the top."""
    figure, axes = _figure(9, 0.8 + 0.3 * len(shown), left=1.9)
    low, high = np.quantile(board.private[list(shown)], [0.002, 0.998])
    edges = np.linspace(low, max(high, low + 1e-9), 121)
    for place, at in enumerate(shown):
        counts = np.histogram(board.private[at], edges)[0]
        width = np.clip(0.3 * board.private[at].std() / (edges[1] - edges[0]), 0.5, 8)
        density = np.convolve(counts, np.exp(-0.5 * (np.arange(-20, 21) / width) ** 2), "same")
        top = 0.9 * density / max(density.max(), 1) - place
        colour = BLUE if at == 0 else GREY
        axes.fill_between((edges[1:] + edges[:-1]) / 2, -place, top, color=colour, alpha=0.6, lw=0)
        axes.plot(board.standings[at].interval, [-place] * 2, color="#0f172a", lw=1.2)
    axes.set_yticks(-np.arange(len(shown)), [_short(board.standings[at].name) for at in shown])
    axes.set_xlabel(f"private {metric}")
    return _svg(figure)


def public_against_private(board: Leaderboard, metric: str) -> Markup | None:
    if board.public is None:
        return None
    figure, axes = _figure(4.5, 3.2)
    axes.plot(board.public[0, :500], board.private[0, :500], ".", color=BLUE, alpha=0.35, ms=4)
    if (seen := board.standings[0].public_score) is not None:
        axes.axvline(seen, color=ORANGE)
    axes.set(xlabel=f"public {metric}", ylabel=f"private {metric}")
    return _svg(figure)


def score_against_size(curve: SizeCurve, metric: str) -> Markup | None:
    if len(curve.sizes) < 2:
        return None
    figure, axes = _figure(4.5, 3.2)
    axes.plot(curve.sizes, curve.held_out, "o-", color=BLUE, ms=4, label="cross-fitted")
    axes.plot(curve.sizes, curve.in_sample, "--", color=GREY, label="in sample")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="members", ylabel=metric)
    axes.legend()
    return _svg(figure)


def setting_against_score(setting: Setting, metric: str) -> Markup:
    figure, axes = _figure(3, 2.2)
    values = setting.values
    if isinstance(values[0], str):
        names = sorted(set(values))
        values = [names.index(value) for value in values]
        axes.set_xticks(range(len(names)), [_short(name, 36 // len(names) + 1) for name in names])
        axes.set_xlim(-0.5, len(names) - 0.5)
    elif min(values) > 0 and max(values) > 30 * min(values):
        values = list(np.log10(values))
        axes.xaxis.set_major_formatter(lambda power, _: f"{10**power:.2g}")
    axes.plot(values, setting.scores, "o", color=BLUE, alpha=0.6, ms=4)
    axes.set(title=f"{_short(setting.name)}: {setting.explained:.0%}", ylabel=metric)
    return _svg(figure)


def training_curves(members: Sequence[Member]) -> list[Markup]:
    """A chart for each kind of curve, with a colour for each member and a line for each fold.

    Dotted lines part the phases.
    """
    members = [member for member in members if member.curves][: len(_PALETTE)]
    kinds: dict[str, list[tuple[int, list[float]]]] = defaultdict(list)
    for at, member in enumerate(members):
        for name, values in member.curves.items():
            kinds[name.rpartition("/")[2]].append((at, values))
    bounds = sorted({(at, one) for at, starts in kinds.pop(PHASE_STARTS, []) for one in starts})
    charts = []
    for kind, curves in list(kinds.items())[:4]:
        figure, axes = _figure(4.5, 3)
        lines = {}
        for at, values in curves:
            style = {"marker": "."} if len(values) < 3 else {}
            epochs = np.arange(1, len(values) + 1)
            (lines[at],) = axes.plot(epochs, values, color=_PALETTE[at], lw=1, alpha=0.7)
            lines[at].set(**style)
        for at, start in bounds:
            if at in lines and kind in ("train_loss", "valid_loss"):
                axes.axvline(start + 0.5, color=_PALETTE[at], lw=0.6, ls=":")
        names = [_short(members[at].name) for at in lines]
        axes.legend(list(lines.values()), names, loc="best", fontsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="epoch", ylabel=_short(kind))
        charts.append(_svg(figure))
    return charts


def _figure(width: float, height: float, left: float = 0.8) -> tuple[Figure, Axes]:
    """Margins are fixed, in inches, since a layout engine would double the time to draw."""
    figure = Figure((width, height))
    axes = figure.add_axes(
        (left / width, 0.5 / height, 1 - (left + 0.2) / width, 1 - 0.75 / height)
    )
    axes.locator_params(nbins=5)
    return figure, axes


def _svg(figure: Figure) -> Markup:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
    )
    svg = text.getvalue()
    return Markup(svg[svg.index("<svg") :])  # Matplotlib has escaped the text in it.


def _short(name: str, limit: int = 26) -> str:
    return name if len(name) <= limit else f"{name[: limit // 2]}…{name[-((limit - 1) // 2) :]}"

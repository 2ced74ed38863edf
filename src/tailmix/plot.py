"""Pictures of laws and fits. Each function draws on the axes it is given, or on new ones, and
returns them. This module needs the extra `plot`."""

from collections.abc import Callable
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy.special import betaincinv

from tailmix.distributions.base.law import Law
from tailmix.distributions.finite_mixture.law import Mixture
from tailmix.distributions.normal_gamma.law import NormalGamma
from tailmix.fitting.data.reading import data_labels, law_and_events
from tailmix.fitting.engine.result import Fit
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.tracing import require_concrete
from tailmix.risk.backtest import Backtest

_DATA, _LAW = "0.62", "C0"
_MASSES = np.array([0.99, 0.9, 0.5])  # that contours enclose


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _table(law: Law | Fit, x: Numbers) -> tuple[Any, np.ndarray, list[str]]:
    """The law itself, x with one column for each of its coordinates, and their names."""
    require_concrete("a plot", "it needs values", law, x)
    names = getattr(law, "columns", None) or data_labels(x)
    shown, x = law_and_events(law, x)
    if shown.event_shape and not hasattr(shown, "marginal"):
        raise ValueError(f"a {type(shown).__name__} has no such plot")
    default = [f"x[{i}]" for i in range(x.shape[1])] if x.ndim > 1 else ["x"]
    return shown, np.asarray(x).reshape(len(x), -1), list(names or default)


def _column(law: Law | Fit, x: Numbers, column: int | str | None) -> tuple[Any, np.ndarray, str]:
    whole, x, names = _table(law, x)
    choices = {None: 0} if len(names) == 1 else {}
    choices = {**choices, **{key: i for i, name in enumerate(names) for key in (i, name)}}
    if column not in choices:
        raise ValueError(f"column must be one of {names} or its index, got {column!r}")
    index = choices[column]
    scalar = whole.marginal(index) if whole.event_shape else whole
    return scalar, x[~np.isnan(x[:, index]), index], names[index]


def _literal(name: str) -> str:
    """Matplotlib would read text between dollar signs as mathematics."""
    return name.replace("$", r"\$")


def histogram(
    law: Law | Fit, x: Numbers, ax: Axes | None = None, *, log: bool = False, bins: int = 80,
    column: int | str | None = None,
) -> Axes:  # fmt: skip
    """A histogram of the data under the density.

    Args:
        law: A law or a fit.
        x: The data, with one event a row.
        ax: The matplotlib axes to draw on. By default new ones.
        log: Whether to use a log scale, which shows the tails.
        bins: How many bars.
        column: The name or position of the column, for a multivariate law.

    Returns:
        The axes.
    """
    label = getattr(law, "family", "law")
    (scalar, x, name), ax = _column(law, x, column), _axes(ax)
    heights, edges = np.histogram(x, bins, density=True)
    grid = np.linspace(edges[0], edges[-1], 600)
    ax.stairs(heights, edges, fill=True, color=_DATA, label="data")
    ax.plot(grid, scalar.prob(grid), color=_LAW, label=label)
    if log:
        ax.set_yscale("log")
        ax.set_ylim(bottom=heights[heights > 0].min() / 10)
    ax.set(xlabel=_literal(name), ylabel="density")
    ax.legend(frameon=False)
    return ax


def qq(
    law: Law | Fit, x: Numbers, ax: Axes | None = None, *, column: int | str | None = None
) -> Axes:
    """The sorted data against the quantiles of a law or a fit.

    If the law is right, each point lies in the shaded band with probability 95%.

    Args:
        law: A law or a fit.
        x: The data, with one event a row.
        ax: The matplotlib axes to draw on. By default new ones.
        column: The name or position of the column, for a multivariate law.

    Returns:
        The axes.
    """
    (scalar, x, name), ax = _column(law, x, column), _axes(ax)
    n, ranks = len(x), np.arange(1, len(x) + 1)
    # The probability below the k-th smallest of n draws has a beta law.
    band = (betaincinv(ranks, n + 1 - ranks, level) for level in (0.025, 0.975))
    middle, low, high = (scalar.icdf(q) for q in ((ranks - 0.5) / n, *band))
    ax.plot(middle, np.sort(x), ".", color="0.35", markersize=4)
    ax.set_ylim(ax.get_ylim())  # the band's ends would squeeze the data
    ax.fill_between(middle, low, high, color=_LAW, alpha=0.2, linewidth=0)
    ax.axline((x.mean(), x.mean()), slope=1, color=_LAW, linewidth=1)
    ax.set(xlabel="quantile of the law", ylabel=_literal(name))
    return ax


def _draw_contours(ax: Axes, x: np.ndarray, y: np.ndarray, law: Law, color: str) -> None:
    """Contours around `_MASSES` of the law, with levels found from its own draws."""
    levels = np.quantile(law.log_prob(law.sample(jax.random.key(0), 20_000)), 1 - _MASSES)
    heights = law.log_prob(np.stack(np.meshgrid(x, y), axis=-1))
    ax.contour(
        x, y, heights, levels=levels, colors=color, linestyles=[":", "--", "-"], linewidths=1.2
    )


def contours(law: Law | Fit, x: Numbers, axes: Any = None) -> Any:
    """Each pair of columns under the contours that hold 50%, 90% and 99% of the law.

    Args:
        law: A multivariate law or a fit.
        x: The data, with one event a row.
        axes: A square array of matplotlib axes, of side d - 1. By default new ones.

    Returns:
        The axes.
    """
    joint, x, names = _table(law, x)

    def draw(ax: Axes, pair: list[int], grids: np.ndarray) -> None:
        ax.plot(*x[:, pair].T, ".", color=_DATA, markersize=2, zorder=0)
        _draw_contours(ax, grids[0], grids[1], joint.marginal(pair), _LAW)

    return _each_pair(draw, x, names, axes)


def clusters(law: Mixture | Fit, x: Numbers, axes: Any = None) -> Any:
    """The rows coloured by their most probable component, under the contours of each component.

    Args:
        law: A `Mixture` or its fit.
        x: The data, with one event a row.
        axes: As for `contours`; or for one column, the axes of a histogram.

    Returns:
        The axes.
    """
    mixture, x, names = _table(law, x)
    if not isinstance(mixture, Mixture) or mixture.batch_shape:
        raise ValueError(f"law must be one Mixture, got {type(mixture).__name__}")
    labels = np.asarray(mixture.classify(x.reshape(len(x), *mixture.event_shape)))
    colours = [f"C{index}" for index in range(len(mixture.weights))]
    if len(names) == 1:
        ax, seen = _axes(axes), ~np.isnan(x[:, 0])
        groups = [x[seen & (labels == index), 0] for index in range(len(colours))]
        edges = ax.hist(groups, 60, density=True, stacked=True, color=colours, alpha=0.6)[1]
        grid = np.linspace(edges[0], edges[-1], 600)
        ax.plot(grid, mixture.prob(grid.reshape(-1, *mixture.event_shape)), color="0.2")
        ax.set(xlabel=_literal(names[0]), ylabel="density")
        return ax

    def draw(ax: Axes, pair: list[int], grids: np.ndarray) -> None:
        for index, component in enumerate(mixture.marginal(pair).components):
            ax.plot(*x[labels == index][:, pair].T, ".", color=colours[index], markersize=3)
            _draw_contours(ax, grids[0], grids[1], component, colours[index])

    return _each_pair(draw, x, names, axes)


def _each_pair(
    draw: Callable[[Axes, list[int], np.ndarray], None], x: np.ndarray, names: list[str], axes: Any
) -> Any:
    """A triangle of panels, with draw(ax, two columns, a grid for each) on each."""
    side = len(names) - 1
    if side < 1:
        raise ValueError("contours need a law of at least two coordinates")
    if axes is None:
        size = 1.5 + 2.2 * side
        axes = plt.subplots(
            side, side, figsize=(size, size), layout="constrained", sharex="col", sharey="row"
        )[1]
    axes = np.reshape(axes, (side, side))
    low, high = np.nanmin(x, 0), np.nanmax(x, 0)
    grids = np.linspace(low - (high - low) / 20, high + (high - low) / 20, 150).T
    for (row, column), ax in np.ndenumerate(axes):
        if column > row:
            ax.set_axis_off()
            continue
        draw(ax, [column, row + 1], grids[[column, row + 1]])
        ax.set(
            xlabel=_literal(names[column]) * (row == side - 1),
            ylabel=_literal(names[row + 1]) * (column == 0),
        )
    return axes


def history(fit: Fit, ax: Axes | None = None) -> Axes:
    """How far below its final value the log-likelihood was after each pass.

    Args:
        fit: A fit made with `history=True`.
        ax: The matplotlib axes to draw on. By default new ones.

    Returns:
        The axes.
    """
    require_concrete("a plot", "it needs values", fit)
    if fit.history is None:
        raise ValueError("the fit has no history; make it with history=True")
    values, ax = np.asarray(fit.history)[: int(fit.steps)], _axes(ax)
    gap = values.max() - values
    ax.semilogy(np.flatnonzero(gap > 0) + 1, gap[gap > 0], "o-", color=_LAW, markersize=3)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="pass over the data", ylabel="log-likelihood still to gain")
    return ax


def prior_posterior(prior: NormalGamma, posterior: NormalGamma, ax: Axes | None = None) -> Axes:
    """The contours that hold 50%, 90% and 99% of each law.

    Args:
        prior: One `NormalGamma`, which is left out if it is improper.
        posterior: One that is proper.
        ax: The matplotlib axes to draw on. By default new ones.

    Returns:
        The axes.
    """
    require_concrete("a plot", "it needs values", prior, posterior)
    posterior._check_proper()
    laws = [("prior", prior, "C1")] * bool(prior._is_proper()) + [("posterior", posterior, _LAW)]
    ax, ends = _axes(ax), np.array([2e-4, 1 - 2e-4])
    for label, law, color in laws:
        marginals = law.mean_marginal(), law.precision_marginal()
        means, precisions = (np.linspace(*m.icdf(ends).tolist(), num=200) for m in marginals)
        _draw_contours(ax, means, precisions, law, color)
        ax.plot([], [], color=color, label=label)
    ax.set(xlabel="mean", ylabel="precision")
    ax.legend(frameon=False)
    return ax


def backtest(result: Backtest, ax: Axes | None = None) -> Axes:
    """Returns over time, above the forecasts of risk, with the breaches marked.

    Args:
        result: From `backtest`.
        ax: The matplotlib axes to draw on. By default new ones.

    Returns:
        The axes.
    """
    require_concrete("a plot", "it needs values", result)
    ax, returns = _axes(ax), np.asarray(result.returns)
    days = np.flatnonzero(result.breaches)
    ax.plot(returns, color=_DATA, linewidth=0.5, label="return")
    ax.plot(-result.value_at_risk, color=_LAW, linewidth=1.2, label="value at risk")
    if result.expected_shortfall is not None:
        shortfall = -result.expected_shortfall
        ax.plot(shortfall, "--", color=_LAW, linewidth=1, label="expected shortfall")
    ax.plot(days, returns[days], ".", color="C3", label=f"{len(days)} breaches")
    ax.set(xlabel="day", ylabel="return")
    ax.legend(frameon=False, ncols=2, loc="upper left")
    return ax

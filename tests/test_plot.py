import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_close, draw

import tailmix as tm

FRAME = pd.DataFrame(draw(300, 3), columns=["gold", "US$ per C$", "oil"])
LAW = tm.MultivariateGH.student_t(np.zeros(3), np.diag([1, 4, 9]), 4)


@pytest.fixture
def ax():
    yield plt.subplots()[1]
    plt.close("all")


def test_histogram(ax):
    assert tm.plot.histogram(LAW, FRAME, ax, log=True, column="US$ per C$") is ax
    x, density = ax.lines[0].get_data()
    assert_close(density, stats.t(4, scale=2).pdf(x), 1e-12)
    assert ax.get_yscale() == "log" and ax.get_xlabel() == r"US\$ per C\$"
    with pytest.raises(ValueError, match="column must be one of"):
        tm.plot.histogram(LAW, FRAME)


def test_qq(ax):
    expected, observed = tm.plot.qq(LAW, FRAME, ax, column=2).lines[0].get_data()
    assert_close(stats.t(4, scale=3).cdf(expected), (np.arange(300) + 0.5) / 300, 1e-11)
    assert_close(observed, np.sort(FRAME["oil"]), 0)
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert_close(stats.t(4, scale=3).cdf(top) ** 300, 0.975, 1e-9)  # of the largest of 300 draws


def test_contours_enclose_their_mass(ax):
    axes = tm.plot.contours(LAW, FRAME)
    assert [axes[1, 0].get_xlabel(), axes[1, 0].get_ylabel()] == ["gold", "oil"]
    inner = axes[1, 0].collections[0].get_paths()[-1].vertices
    assert_close(stats.f(2, 4).cdf(((inner / [1, 3]) ** 2).sum(1) / 2), 0.5, 0.02)


def test_history(ax):
    fit = tm.fit(FRAME, "t", history=True)
    assert_close(
        tm.plot.history(fit, ax).lines[0].get_ydata()[0], fit.log_likelihood - fit.history[0], 1e-12
    )


def test_prior_against_posterior(ax):
    prior = tm.NormalGamma(0, 1, 4, 1)
    tm.plot.prior_posterior(prior, prior.update(FRAME["gold"]), ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["prior", "posterior"]
    flat = tm.NormalGamma.eurocode()
    assert len(tm.plot.prior_posterior(flat, flat.update(FRAME["gold"])).collections) == 1

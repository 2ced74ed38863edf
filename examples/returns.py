"""Daily log returns of the S&P 500, the NASDAQ and oil, 1999 to 2018, from the `arch` package."""

import numpy as np
import pandas as pd
from arch.data import nasdaq, sp500, wti


def load_returns(oil=False):
    prices = {"S&P 500": sp500.load()["Adj Close"], "NASDAQ": nasdaq.load()["Adj Close"]}
    if oil:
        prices["oil"] = wti.load()["DCOILWTICO"]
    return np.log(pd.DataFrame(prices).dropna()).diff().dropna()

"""Daily log returns of the S&P 500 and the NASDAQ, 1999 to 2018, from the `arch` package."""

import numpy as np
import pandas as pd
from arch.data import nasdaq, sp500


def load_returns():
    prices = {"S&P 500": sp500.load()["Adj Close"], "NASDAQ": nasdaq.load()["Adj Close"]}
    return np.log(pd.DataFrame(prices)).diff().dropna()

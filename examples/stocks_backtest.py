"""Hold five stocks each month, out of those that are listed by then. Does learning help?

The prices are stock_prices.csv of Robert Martin's repository PyPortfolioOpt: 20 US stocks from 1989
to 2018. Put it in a folder stocks, and set ARGRAD_DATA to the folder above that. This writes
stocks.csv and stocks.html in the current folder. Any arguments go on to `argrad backtest`.

A plan's return is the sum of its five stocks' returns, in per cent.

Expect no evidence of a gain. A gain here would be no strategy either: the stocks were picked in
2018, so all are survivors, and trading is taken to be free.
"""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

file = Path(os.environ.get("ARGRAD_DATA", "."), "stocks", "stock_prices.csv")
if not file.exists():
    sys.exit(f"{file} is missing.\n\n{__doc__}")
daily = pd.read_csv(file, index_col="date", parse_dates=True).rename_axis(columns="stock")
month = daily.index.to_period("M").rename("month")
close = daily.groupby(month).last()[:-1]  # the last month is cut short

# A month's features end with the month before. They are blank while a stock is too young.
columns = {f"return over {n} months": 100 * close.pct_change(n).shift() for n in (3, 12)}
columns["volatility"] = 100 * daily.pct_change().groupby(month).std().shift()
columns["return"] = 100 * close.pct_change()
table = pd.DataFrame({name: own.stack() for name, own in columns.items()})
table.dropna(subset="return").round(4).to_csv("stocks.csv")  # no row: not yet on offer

command = "backtest stocks.csv --instance month --item stock --target return --problem top-k --k 5"
options = [*command.split(), "--report", "stocks.html", *sys.argv[1:]]
sys.exit(subprocess.call([sys.executable, "-m", "argrad", *options]))

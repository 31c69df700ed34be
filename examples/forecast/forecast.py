# ruff: noqa: F821
"""Fits a trend and a weekly pattern to the made-up sales, and predicts the next days."""

import pandas as pd
from sklearn.linear_model import LinearRegression

sales = ref(context.current_model.name)
past = pd.DatetimeIndex(sales["day"])
future = pd.date_range(past.max(), periods=context.params["days"] + 1)[1:]


def features(days):
    weekdays = {f"weekday_{n}": days.weekday == n for n in range(1, 7)}
    return pd.DataFrame({"age": (days - past.min()).days, **weekdays})


model = LinearRegression().fit(features(past), sales["revenue"])
forecast = pd.DataFrame({"day": future.date, "revenue": model.predict(features(future)).round(2)})
write_to_source(forecast, "dw", "sales_forecast", mode="overwrite", dtype={"revenue": "decimal(12,2)"})

"""The sample `store_sales`: generated daily sales, for trying a forecast."""

import numpy as np
import pandas as pd

STORES = ("north", "south", "east", "west", "airport", "harbour")
DAY_COUNT = 420
WEEKDAY_FACTORS = np.array([0.8, 0.8, 0.9, 1.0, 1.2, 1.5, 0.8])  # from Monday
PROMOTION_PROBABILITY = 0.15
PROMOTION_LIFT = 0.4
DAILY_DRIFT = 0.015  # the deviation of a step of the level's random walk, on a log scale
VISITORS_PER_SALE = 3


def generate_store_sales() -> pd.DataFrame:
    """`promotion` is known in advance; `visitors` is not, and would give away `target`."""
    rng = np.random.default_rng(0)
    dates = pd.date_range("2024-01-01", periods=DAY_COUNT)
    shape = (len(STORES), DAY_COUNT)
    sizes = np.geomspace(40, 400, len(STORES))[:, None]
    levels = sizes * np.exp(rng.normal(0, DAILY_DRIFT, shape).cumsum(1))
    promotions = rng.random(shape) < PROMOTION_PROBABILITY
    means = levels * WEEKDAY_FACTORS[dates.day_of_week] * (1 + PROMOTION_LIFT * promotions)
    sales = rng.poisson(means)
    return pd.DataFrame(
        {
            "store": np.repeat(STORES, DAY_COUNT),
            "date": np.tile(dates.strftime("%Y-%m-%d"), len(STORES)),
            "promotion": promotions.ravel().astype(int),
            "visitors": rng.poisson(VISITORS_PER_SALE * sales).ravel(),
            "target": sales.ravel(),
        }
    )

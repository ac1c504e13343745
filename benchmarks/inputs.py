"""Inputs that several topics share. They are the same under every NumPy."""

import numpy as np

from examples.flights import read_columns

ROWS = 2**19
FLIGHT_COLUMNS = ["dep_delay", "arr_delay", "air_time", "distance"]
FLIGHTS_FILE = "build/flights.npy"


def lognormal(*shape: int) -> np.ndarray:
    return np.random.RandomState(0).lognormal(size=shape).astype(np.float32)


def features(kind: str, count: int = 4, rows: int = ROWS) -> np.ndarray:
    """Returns [count, rows] values, or for "flights" four real columns without their nulls."""
    if kind == "flights":
        return np.load(FLIGHTS_FILE)
    values = lognormal(count, rows)
    return {"lognormal": values, "sorted": np.sort(values), "ties": np.floor(values * 4)}[kind]


def export_flights() -> None:
    """Writes the columns where both environments find them; only one has the package."""
    table = np.stack(list(read_columns(numbers=FLIGHT_COLUMNS).values()))
    np.save(FLIGHTS_FILE, np.ascontiguousarray(table[:, ~np.isnan(table).any(axis=0)]))

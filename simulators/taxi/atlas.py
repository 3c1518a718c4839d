"""Converts a city to the data from which maps are drawn."""

from functools import lru_cache

import numpy as np

from simulators.taxi.city import EARTH_MILES, METRES_PER_MILE, City
from simulators.worlds import Json


@lru_cache(maxsize=4)
def atlas(city: City) -> dict[str, Json]:
    """Returns the fields of an `Atlas` (see evaluation/results.py), except its `sheets`."""
    centre = city.places.mean(axis=0)
    north, east = np.radians(city.places - centre).T * EARTH_MILES * METRES_PER_MILE
    return {
        "x": np.rint(east * np.cos(np.radians(centre[0]))).astype(int).tolist(),
        "y": np.rint(north).astype(int).tolist(),
        "names": list(city.names),
        "streets": city.streets[:, ::2].tolist(),
        "credit": city.credit,
    }

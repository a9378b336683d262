"""The tables bundled with scikit-learn, read from its files: importing it takes over a second."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from mltune.tabular.io.store_sales import generate_store_sales

_NUCLEUS = "radius,texture,perimeter,area,smoothness,compactness,concavity,concave points"
_NUCLEUS += ",symmetry,fractal dimension"
_WINE = (
    "alcohol malic_acid ash alcalinity_of_ash magnesium total_phenols flavanoids "
    "nonflavanoid_phenols proanthocyanins color_intensity hue od280/od315_of_diluted_wines proline"
)
_COLUMNS = {
    "breast_cancer": [
        template.format(name)
        for template in ("mean {}", "{} error", "worst {}")
        for name in _NUCLEUS.split(",")
    ],
    "diabetes": ["age", "sex", "bmi", "bp", *(f"s{number}" for number in range(1, 7))],
    "digits": [f"pixel_{row}_{column}" for row in range(8) for column in range(8)],
    "iris": [f"{part} {size} (cm)" for part in ("sepal", "petal") for size in ("length", "width")],
    "wine": _WINE.split(),
}


def load_sample(name: str) -> pd.DataFrame:
    """The target is the column `target`."""
    if name == "store_sales":
        return generate_store_sales()
    package = find_spec("sklearn")
    assert package and package.origin
    directory = Path(package.origin).parent / "datasets" / "data"
    if name == "diabetes":
        features, target = (
            np.loadtxt(directory / f"diabetes_{part}.csv.gz") for part in ("data_raw", "target")
        )
    elif name == "digits":
        cells = np.loadtxt(directory / "digits.csv.gz", delimiter=",")
        features = cells[:, :-1]
        target = cells[:, -1].astype(int).astype(str)
    else:
        # The first line holds the table's shape, then the names of its classes.
        header_line, *lines = (
            (directory / f"{'wine_data' if name == 'wine' else name}.csv").read_text().splitlines()
        )
        cells = np.loadtxt(lines, delimiter=",")
        features = cells[:, :-1]
        target = np.array(header_line.split(",")[2:])[cells[:, -1].astype(int)]
    return pd.DataFrame(features, columns=_COLUMNS[name]).assign(target=target)

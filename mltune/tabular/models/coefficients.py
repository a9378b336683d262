"""A linear model's weights, converted from scaled inputs to the user's units."""

from collections import Counter, defaultdict

import numpy as np

from mltune.core.types import Array
from mltune.tabular.preprocessing.encoder import Encoder
from mltune.tabular.preprocessing.schema import Schema

Term = tuple[int, ...]  # a product of numeric columns; () is the intercept


def unscale_coefficients(
    matrix: Array, biases: Array, encoder: Encoder, schema: Schema
) -> dict[str, Array]:
    """Returns the coefficients by term name. `matrix` has shape (outputs, encoded columns)."""
    names = [*schema.numeric_names, *schema.derived]
    weights = iter(matrix.T)
    totals: dict[Term, Array] = {(): biases}
    scaled_terms: dict[Term, Array] = {(index,): next(weights) for index in range(len(names))}
    products = zip(
        encoder.product_terms, encoder.product_centres, encoder.product_scales, strict=False
    )
    for term, centre, scale in products:
        scaled_terms[term] = next(weights) / scale
        totals[()] = totals[()] - scaled_terms[term] * centre
    totals |= dict.fromkeys(scaled_terms, 0 * biases)
    for term, weight in scaled_terms.items():
        for monomial, factor in _expand_term(term, encoder).items():
            totals[monomial] = totals[monomial] + factor * weight
    coefficients = {_format_term(term, names): total for term, total in totals.items()}
    # A missing value is imputed with the column mean, and its indicator adds its weight.
    indicators = encoder.list_column_names(schema)[len(names) :]
    coefficients |= {name: weight for (name, _), weight in zip(indicators, weights, strict=True)}
    return {name: values.astype(float) for name, values in coefficients.items()}


def _expand_term(term: Term, encoder: Encoder) -> dict[Term, np.longdouble]:
    """Expands the product of (x - centre) / scale over a term's columns."""
    polynomial: dict[Term, np.longdouble] = {(): np.longdouble(1)}
    for column in term:
        product: dict[Term, np.longdouble] = defaultdict(np.longdouble)
        for monomial, factor in polynomial.items():
            product[(*monomial, column)] += factor / encoder.scales[column]
            product[monomial] -= factor / encoder.scales[column] * encoder.centres[column]
        polynomial = product
    return polynomial


def _format_term(term: Term, names: list[str]) -> str:
    powers = (names[i] + (f"^{power}" if power > 1 else "") for i, power in Counter(term).items())
    return " * ".join(powers) or "(intercept)"

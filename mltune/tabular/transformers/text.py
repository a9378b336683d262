"""`text`: TF-IDF of n-grams, reduced to a few topics and a ridge regression's score."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy from scipy import sparse

from mltune.core.task import TableShape
from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.preprocessing.ngrams import compute_tf_idf, select_common_terms
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.transformers.base import TrainingContext, Transformer, stack_columns
from mltune.tabular.transformers.ridge import cross_fit_ridge
from mltune.tabular.transformers.screening import compute_z_scores

MAX_TERMS = 40_000
MAX_TOPIC_TERMS = 8_000
TOPIC_COUNT = 16
MAX_TOPIC_ROWS = 4_000
MIN_Z_SCORE = 2.5
RIDGE_PENALTY = 2.0
OVERSAMPLING = 4
POWER_ITERATIONS = 3


@dataclass(frozen=True)
class Text(Transformer):
    vocabularies: list[Any]  # for each column: its terms, and their weights
    topics: list[Any]  # for each column: its most frequent terms, and (terms, topics) loadings
    coefficients: Array  # (terms of all columns, outputs)

    @classmethod
    def fit(cls, training: TrainingContext, setting: bool) -> tuple[Self, Array]:
        features = training.features
        columns = [feature.name for feature in training.schema.text_features]
        vocabularies = []
        topics = []
        matrices = []
        names = []
        values = []
        for name, texts in zip(columns, features.texts, strict=True):
            counts = texts.count_ngrams(features.index)
            terms, idf = select_common_terms(counts, MAX_TERMS)
            vocabularies.append((terms, idf))
            matrix = compute_tf_idf(counts, terms, idf).to_matrix(len(terms))
            matrices.append(matrix)
            frequent_terms = np.sort(np.argsort(idf, kind="stable")[:MAX_TOPIC_TERMS])
            loadings = _compute_loadings(
                matrix[get_subsample_slice(len(features), MAX_TOPIC_ROWS)][:, frequent_terms]
            )
            scores = (matrix[:, frequent_terms] @ loadings.astype(np.float32)).T
            # Topics that are uncorrelated with the target, as those of names are, only add noise.
            is_informative = (
                np.abs(compute_z_scores(scores, training.targets)).max(1, initial=0) > MIN_Z_SCORE
            )
            topics.append((frequent_terms.astype(np.int32), loadings[:, is_informative]))
            names += [f"{name} (topic {index + 1})" for index in np.flatnonzero(is_informative)]
            names.append(f"{name} (length)")
            values += [scores[is_informative], _compute_log_length(counts)]
        coefficients, scores = cross_fit_ridge(
            sparse.hstack(matrices, "csr"), training, RIDGE_PENALTY
        )
        names += [
            f"{target_name} by the text of {', '.join(columns)}"
            for target_name in training.target_names
        ]
        step = cls(names, vocabularies, topics, coefficients)
        return step, stack_columns([*values, scores], len(features))

    @cached_property
    def _factors(self) -> list[Array]:
        """For each column: (terms, its topics and then the outputs)."""
        factors = []
        start = 0
        for (terms, _), (frequent_terms, loadings) in zip(
            self.vocabularies, self.topics, strict=True
        ):
            topics = np.zeros((len(terms), loadings.shape[1]), np.float32)
            topics[frequent_terms] = loadings
            factors.append(np.hstack([topics, self.coefficients[start : start + len(terms)]]))
            start += len(terms)
        return factors

    def transform(self, features: Features) -> Array:
        values = []
        scores = np.float32(0)
        output_count = self.coefficients.shape[1]
        columns = zip(features.texts, self.vocabularies, self._factors, strict=True)
        for texts, vocabulary, factors in columns:
            counts = texts.count_ngrams(features.index)
            projections = compute_tf_idf(counts, *vocabulary).multiply(factors).T
            values += [projections[:-output_count], _compute_log_length(counts)]
            scores = scores + projections[-output_count:]
        return stack_columns([*values, np.asarray(scores)], len(features))

    @staticmethod
    def estimate_width(shape: TableShape, setting: bool) -> int:
        if not shape.text_count:
            return 0
        return shape.text_count * TOPIC_COUNT // 2 + shape.output_count


def _compute_log_length(counts: Any) -> Array:
    return np.log1p(counts.indptr[1:] - counts.indptr[:-1])


def _compute_loadings(matrix: Any) -> Array:
    """The first right singular vectors, by subspace iteration (Halko et al. 2011)."""
    rank = min(TOPIC_COUNT + OVERSAMPLING, *matrix.shape)
    basis = np.random.default_rng(0).standard_normal((matrix.shape[0], rank), np.float32)
    for _ in range(POWER_ITERATIONS):
        basis = np.linalg.qr(matrix @ (matrix.T @ basis))[0]
    return np.linalg.svd(matrix.T @ basis, full_matrices=False)[0][:, :TOPIC_COUNT].astype(
        np.float16
    )

"""`kmeans`: scikit-learn's k-means, stored as its centres."""

from functools import cache
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
lazy from sklearn.cluster import KMeans

from mltune.core.options import Count
from mltune.core.task import TableShape, Task, TaskKind
from mltune.core.types import Array, Json, get_subsample_slice
from mltune.gp.kernels import compute_squared_distances
from mltune.tabular.models.base import FitContext, Model, ModelOptions, Progress, check_size
from mltune.tabular.preprocessing.encoder import Encoder, EncodingOptions, encode_fold
from mltune.tabular.preprocessing.rows import Features

# Silhouettes are measured in this same space.
CLUSTER_SPACE = EncodingOptions("standard", outlier_spreads=0)
RESTART_ROWS = 50_000  # restarts use a sample; only the best is refitted on all rows


class KMeansOptions(ModelOptions):
    clusters: Count = 3
    restarts: Annotated[Count, Field(le=1000)] = 4

    tasks: ClassVar[tuple[TaskKind, ...]] = ("clustering",)

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        return {"model": {"clusters": {"int": [2, min(12, max(3, shape.row_count // 15))]}}}

    def estimate_work(self, shape: TableShape, spent: float) -> float:
        return (
            spent
            * shape.row_count
            * shape.count_encoded_columns(32)
            * self.clusters
            * self.restarts
            * 2e-8
        )

    def check(self, shape: TableShape) -> None:
        check_size(
            shape, CLUSTER_SPACE, 8 * self.clusters * shape.count_encoded_columns(32), "clusters"
        )

    def build(self, task: Task, seed: int, state: Json | None = None) -> Model:
        return KMeansModel(self, seed, state)

    def import_libraries(self) -> None:
        _get_openmp_controller()


@cache
def _get_openmp_controller() -> Any:
    """Returns the controller, cached: the lookup is slow, and unsafe during another import."""
    import sklearn.cluster
    import sklearn.metrics  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")


class KMeansModel(Model):
    def __init__(self, options: KMeansOptions, seed: int, state: Json | None) -> None:
        self.options = options
        self.seed = seed
        if state:
            self.encoder = Encoder.from_state(state["encoder"])
            self.centres = state["centres"]

    def advance(self, context: FitContext, budget: float) -> Progress:
        data = encode_fold(context.fold, CLUSTER_SPACE, context.get_thread_count)
        rows = context.select_training_subset(budget)
        x = data.train[rows]
        weights = context.fold.train.take(rows).weights
        weights = np.ones(len(x)) if weights is None else weights
        clusters = self.options.clusters
        sample = get_subsample_slice(len(x), max(RESTART_ROWS, 100 * clusters))
        kmeans = KMeans(clusters, n_init=self.options.restarts, random_state=self.seed)
        # OpenMP's limit is thread-local.
        with _get_openmp_controller().limit(limits=1):
            kmeans.fit(x[sample], sample_weight=weights[sample])
            if sample.step > 1:
                kmeans = KMeans(clusters, init=kmeans.cluster_centers_).fit(x, None, weights)
        self.centres = kmeans.cluster_centers_.astype(float)
        self.encoder = data.encoder
        return Progress.from_fraction(len(x), context)

    def predict(self, features: Features) -> Array:
        return np.argmin(
            compute_squared_distances(self.encoder.transform(features), self.centres), 1
        )

    def to_state(self, resumable: bool) -> Json:
        return {"encoder": self.encoder.to_state(), "centres": self.centres}

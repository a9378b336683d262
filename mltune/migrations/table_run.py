"""What a tabular run of format 1 did not record."""

from collections.abc import Callable, Iterable, Iterator

from mltune.core.types import Array, Json


def upgrade_split_keys(group: object, time: object, has_snapshot: bool) -> Json:
    """Returns the `split` keys to add before a run's split is repeated.

    Format 1 stored no snapshot and inferred nothing: without `group` or `time`, it was random.
    """
    return {} if has_snapshot else {"independent": not (group or time)}


def upgrade_kind_keys(kind_keys: Json, is_kind_stated: bool) -> Json:
    """Format 1 had no key for a random split."""
    return kind_keys if is_kind_stated else kind_keys | {"independent": True}


def select_common_hashes(
    keys: Array, contents: Array | None, other_contents: Array | None
) -> Array | None:
    """Returns the only row hashes that both runs have, or None if neither is of format 1.

    Format 1 stored only the hashes of the rows' values, where later formats store `keys`.
    """
    if contents is None:
        return keys
    return contents if other_contents is None else None


def restore_out_of_fold(
    weights: dict[int, float],
    read_predictions: Callable[[int], Array],
    combine: Callable[[Iterable[float], Iterator[Array]], Array],
) -> Array:
    """Format 1 saved no out-of-fold predictions with a model, only its trials' in the journal."""
    return combine(weights.values(), map(read_predictions, weights))

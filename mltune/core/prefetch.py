"""Background threads for reading tables: NumPy and Arrow release the GIL on large columns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import repeat

from mltune.core.parallel import map_buffered

MIN_THREADED_ROWS = 100_000
COLUMN_THREAD_COUNT = 2


def map_columns[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], row_count: int
) -> Iterator[Result]:
    """Like `map`, but multithreaded if `row_count` is at least `MIN_THREADED_ROWS`."""
    if row_count < MIN_THREADED_ROWS:
        yield from map(function, items)
    else:
        yield from map_buffered(function, items, COLUMN_THREAD_COUNT)


def prefetch[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yields `items`, computing the next one in a background thread. No item may be None."""
    results = map_buffered(lambda iterator: next(iterator, None), repeat(items), thread_count=1)
    with closing(results):
        while (item := next(results)) is not None:
            yield item

import threading

import pytest

from mltune.core.parallel import map_buffered
from mltune.core.prefetch import prefetch


def test_map_buffered_preserves_order_and_bounds_lookahead():
    items = iter(range(10))
    results = map_buffered(lambda item: item * item, items, thread_count=2)
    assert [next(results), next(results)] == [0, 1]
    assert next(items) == 4


def test_prefetch_yields_items_before_propagating_exception():
    def generate_items():
        yield from (0, 1)
        raise ValueError("invalid row")

    items = prefetch(generate_items())
    assert [next(items), next(items)] == [0, 1]
    with pytest.raises(ValueError, match="invalid row"):
        next(items)


def test_closing_prefetch_stops_its_thread():
    items = prefetch(threading.current_thread() for _ in range(10))
    thread = next(items)
    items.close()
    assert thread is not threading.current_thread()
    assert not thread.is_alive()

"""Thread pools for the independent tasks within one job."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context

ThreadCounter = Callable[[], int]  # returns the current thread limit
MAX_THREADS = 1024  # a pool starts its threads on demand


def get_single_thread_count() -> int:
    return 1


def create_thread_pool(
    thread_count: int, initializer: Callable[[], object] | None = None
) -> ThreadPoolExecutor:
    """Returns a pool of at most `thread_count` threads, each of which calls `initializer`."""
    return ThreadPoolExecutor(thread_count, thread_name_prefix="mltune", initializer=initializer)


def map_buffered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Generator[Result]:
    """A lazy, ordered `map` that computes at most `thread_count` results ahead of the caller."""
    with create_thread_pool(thread_count) as pool:
        yield from pool.map(function, items, buffersize=thread_count)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: ThreadCounter
) -> list[Result]:
    """An eager `map` with a varying thread limit, which `threads` returns before each item.

    An item is consumed only when a thread is free. If `items` is independent of the thread count,
    so are the results.
    """
    futures: list[Future[Result]] = []
    running: set[Future[Result]] = set()
    with create_thread_pool(MAX_THREADS) as pool:
        for item in items:
            if running or threads() > 1:
                # The context carries NumPy's error state.
                futures.append(pool.submit(copy_context().run, function, item))
                running.add(futures[-1])
            else:
                futures.append(Future())
                futures[-1].set_result(function(item))
            while running and len(running) >= threads():
                done, running = wait(running, return_when=FIRST_COMPLETED)
                for future in done:
                    future.result()  # propagates an exception before another task is submitted
    return [future.result() for future in futures]

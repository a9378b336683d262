"""The process that compiles one library, saves it, and writes it to its standard output."""

import gc
import os
import sys
from contextlib import ExitStack, suppress

from filelock import FileLock

LOCK_TIMEOUT_SECONDS = 120  # the process that holds the lock may be suspended


def main(library: str) -> None:
    gc.disable()
    # numba would optimise each function again in every caller. `codegen` does it once.
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]
    os.environ.update(NUMBA_OPT="0", NUMBA_LOOP_VECTORIZE="0", OPENBLAS_NUM_THREADS="1")
    from mltune.engine import cache
    from mltune.engine.native import CODE_DELIMITER

    path = cache.find_writable_path(library)
    code = None
    with ExitStack() as stack:
        if path:
            with suppress(OSError, NotImplementedError):  # the lock only avoids duplicate work
                stack.enter_context(FileLock(path.with_suffix(".lock"), LOCK_TIMEOUT_SECONDS))
            code = cache.read_code(library)
        if not code:
            from mltune.engine.codegen import compile_library

            code = compile_library(library)
            if path:
                cache.write_code(path, library, code)
    sys.stdout.buffer.write(CODE_DELIMITER + code)
    sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)  # skips deallocating the compiler's objects

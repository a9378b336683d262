from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

from mltune.storage.files import open_atomic


def test_two_threads_can_write_one_path():
    path = Path("result.txt")
    barrier = Barrier(2, timeout=30)

    def write_content(content):
        with open_atomic(path, durable=False) as file:
            file.write(content)
            barrier.wait()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write_content, [b"first", b"second"]))
    assert path.read_bytes() in (b"first", b"second")
    assert list(Path().iterdir()) == [path]

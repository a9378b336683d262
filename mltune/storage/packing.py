"""JSON values and arrays as one .npz file, with checksums and without pickle."""

import io
import json
import zipfile
from typing import Any

import numpy as np

from mltune.core.types import Json

ALIGNMENT = 64
# Raised for a corrupt file by `unpack`, or by the code that reads its result.
CORRUPTION_ERRORS = (ValueError, KeyError, TypeError, IndexError, EOFError, zipfile.BadZipFile)


def pack(state: Json) -> bytes:
    buffer = bytearray()

    def encode_value(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        assert isinstance(value, np.ndarray)
        buffer.extend(bytes(-len(buffer) % ALIGNMENT))
        start = len(buffer)
        buffer.extend(value.tobytes())
        return {"$array": [value.dtype.str, value.shape, start]}

    structure = json.dumps(state, default=encode_value).encode()
    file = io.BytesIO()
    np.savez(
        file, structure=np.frombuffer(structure, np.uint8), arrays=np.frombuffer(buffer, np.uint8)
    )
    return file.getvalue()


def unpack(packed: bytes) -> Json:
    with np.load(io.BytesIO(packed), allow_pickle=False) as file:
        structure = file["structure"]
        buffer = file["arrays"]

    def decode_value(value: Json) -> Any:
        if "$array" not in value:
            return value
        dtype, shape, start = value["$array"]
        return np.frombuffer(buffer, dtype, int(np.prod(shape)), start).reshape(shape)

    return json.loads(structure.tobytes(), object_hook=decode_value)


def is_intact(packed: bytes | None) -> bool:
    try:
        return zipfile.ZipFile(io.BytesIO(packed or b"")).testzip() is None
    except CORRUPTION_ERRORS:
        return False

"""JSON values with one-dimensional arrays, as compressed blobs that similar values share."""

import json
from collections.abc import Mapping
from compression import zstd
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mltune.core.types import Array, Json
from mltune.storage.blob_store import compute_digest

MEAN_CHUNK_LENGTH = 4096
_HEADER_BYTES = 4  # the dictionary's length; 0 for a chunk without one


class ChunkedState(NamedTuple):
    root: str  # digest of the JSON blob that lists the others
    blobs: dict[str, bytes]


def encode_state(state: Json, row_hashes: Array | None = None) -> ChunkedState:
    """Arrays as long as `row_hashes` are cut at rows that their hashes select.

    This is content-defined chunking: inserting or deleting rows changes only the chunks that
    contain them.
    """
    blobs: dict[str, bytes] = {}
    row_hashes = np.empty(0, np.uint64) if row_hashes is None else row_hashes
    boundaries = np.flatnonzero(row_hashes % np.uint64(MEAN_CHUNK_LENGTH) == 0)

    def add_blob(content: bytes) -> str:
        compressed = zstd.compress(content)
        digest = compute_digest(compressed)
        blobs[digest] = compressed
        return digest

    def encode_array(array: Array) -> Json:
        chunks = np.split(array, boundaries) if len(array) == len(row_hashes) else [array]
        digests = [add_blob(_encode_chunk(chunk)) for chunk in chunks]
        return {"$chunks": digests, "dtype": array.dtype.str}

    root = add_blob(json.dumps(state, default=encode_array).encode())
    return ChunkedState(root, blobs)


def decode_state(root: str, blobs: Mapping[str, bytes]) -> Json:
    """Raises ValueError or KeyError if a blob is corrupt or missing."""

    def read_blob(digest: str) -> bytes:
        if compute_digest(blobs[digest]) != digest:
            raise ValueError(f"blob {digest} does not match its digest")
        return zstd.decompress(blobs[digest])

    def decode_array(value: Json) -> Any:
        if "$chunks" not in value:
            return value
        dtype = np.dtype(value["dtype"])
        chunks = [_decode_chunk(read_blob(digest), dtype) for digest in value["$chunks"]]
        return np.concatenate(chunks)

    state: Json = json.loads(read_blob(root), object_hook=decode_array)
    return state


def _get_code_type(dictionary_length: int) -> np.dtype:
    return np.min_scalar_type(dictionary_length - 1).newbyteorder("<")


def _encode_chunk(chunk: Array) -> bytes:
    """Dictionary encoding where it is shorter: zstd compresses repeated hashes poorly."""
    codes, dictionary = pd.factorize(chunk, use_na_sentinel=False)
    codes = codes.astype(_get_code_type(len(dictionary)))
    if dictionary.nbytes + codes.nbytes >= chunk.nbytes:
        return bytes(_HEADER_BYTES) + chunk.tobytes()
    header = len(dictionary).to_bytes(_HEADER_BYTES, "little")
    return header + dictionary.astype(chunk.dtype).tobytes() + codes.tobytes()


def _decode_chunk(content: bytes, dtype: np.dtype) -> Array:
    dictionary_length = int.from_bytes(content[:_HEADER_BYTES], "little")
    if not dictionary_length:
        return np.frombuffer(content, dtype, offset=_HEADER_BYTES)
    dictionary = np.frombuffer(content, dtype, dictionary_length, _HEADER_BYTES)
    offset = _HEADER_BYTES + dictionary.nbytes
    return dictionary[np.frombuffer(content, _get_code_type(dictionary_length), offset=offset)]

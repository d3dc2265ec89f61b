"""Blosc decodes a chunk that was cut short without a complaint, from whatever lies past its end. This notices."""

from typing import Any

import zarr
from zarr.codecs import BloscCodec
from zarr.storage import StorePath, WrapperStore

# Where a chunk's header gives its compressed length.
_LENGTH = slice(12, 16)


def ends_in_blosc(array: Any) -> bool:
    metadata = array.metadata
    if metadata.zarr_format == 2:
        return getattr(metadata.compressor, "codec_id", None) == "blosc"
    return isinstance(metadata.codecs[-1], BloscCodec)


def check_length(content: Any) -> None:
    if (stated := int.from_bytes(bytes(content[_LENGTH]), "little")) > len(content) or len(content) < _LENGTH.stop:
        raise ValueError(f"it has {len(content)} of its {stated} bytes")


class _Checking(WrapperStore[Any]):
    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        chunk = await super().get(key, prototype, byte_range)
        if chunk is not None:
            check_length(chunk.as_numpy_array())
        return chunk


def guarded(array: Any) -> Any:
    """The array for reading chunks, which raises at one that is too short."""
    if not ends_in_blosc(array):
        return array
    return zarr.Array(zarr.AsyncArray(array.metadata, StorePath(_Checking(array.store), array.path)))

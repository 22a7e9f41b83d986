"""A bound on the memory that computed features keep."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from cachetools import LRUCache
from torch import Tensor


class FeatureCache:
    """Keeps the most recently used lists of tensors, up to `limit` bytes in all."""

    def __init__(self, limit: int) -> None:
        self._store: LRUCache[Hashable, list[Tensor]] = LRUCache(limit, getsizeof=_bytes)
        self._is_open = True

    @property
    def size(self) -> int:
        return int(self._store.currsize)

    def get(self, key: Hashable, compute: Callable[[], list[Tensor]]) -> list[Tensor]:
        value = self._store.get(key)
        if value is None:
            value = compute()
            if self._is_open and _bytes(value) <= self._store.maxsize:
                self._store[key] = value
        return value

    def clear(self) -> None:
        self._store.clear()

    @contextmanager
    def closed(self) -> Iterator[None]:
        """Keep nothing new, such as the tiles of a large image, which are seen once."""
        self._is_open = False
        try:
            yield
        finally:
            self._is_open = True


def _bytes(tensors: list[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)

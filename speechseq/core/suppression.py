"""Greedy non-maximum suppression, for any item type and overlap criterion."""

from collections.abc import Callable, Hashable, Iterable, Iterator


class OverlapIndex[T]:
    """Items in hash buckets, so that a candidate is compared only with those near it.

    `suppresses(kept, candidate)` is the overlap criterion. It must be false for any two items to
    which `get_buckets` gives no common key.
    """

    def __init__(
        self, get_buckets: Callable[[T], Iterable[Hashable]], suppresses: Callable[[T, T], bool]
    ) -> None:
        self._get_buckets, self._suppresses = get_buckets, suppresses
        self._buckets: dict[Hashable, list[T]] = {}

    def add_item(self, item: T) -> None:
        for key in self._get_buckets(item):
            self._buckets.setdefault(key, []).append(item)

    def is_suppressed(self, candidate: T) -> bool:
        """Return whether any item that was added suppresses `candidate`."""
        for key in self._get_buckets(candidate):
            for kept in self._buckets.get(key, ()):
                if self._suppresses(kept, candidate):
                    return True
        return False


def suppress_overlaps[T](
    ranked: Iterable[T],
    get_buckets: Callable[[T], Iterable[Hashable]],
    suppresses: Callable[[T, T], bool],
    already_kept: Iterable[T] = (),
) -> Iterator[T]:
    """Yield each item of `ranked`, best first, that no item kept before it suppresses.

    Items of `already_kept` suppress others but are not yielded. `OverlapIndex` describes
    `get_buckets` and `suppresses`.
    """
    index = OverlapIndex(get_buckets, suppresses)
    for item in already_kept:
        index.add_item(item)
    for candidate in ranked:
        if not index.is_suppressed(candidate):
            index.add_item(candidate)
            yield candidate


def list_cells(start: float, end: float, width: float) -> range:
    """Return the indices of the grid cells of size `width` that [start, end] touches."""
    return range(int(start // width), int(end // width) + 1)

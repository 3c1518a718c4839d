"""Two sequences of training examples whose memory does not grow with their length."""

import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import count, islice, tee
from typing import Any, NamedTuple

import numpy as np

from evaluation.streaming.processes import Make, Part, generate

_PARTS_SHUFFLED_TOGETHER = 4


class _Window(NamedTuple):
    """Parts whose examples are shuffled together."""

    epoch: int
    parts: list[Part]
    skipped: int
    """How many of its examples come before the place at which training resumes."""


class StreamedExamples(Sequence[Any]):
    """Examples that are generated in numbered parts, again in every epoch.

    An epoch takes the parts in a random order, and shuffles the examples of a few parts together.
    Only the examples of the latest of `batches` are cheap to index.
    """

    def __init__(self, make: Make, size: int, part_size: int) -> None:
        self._make, self._size, self._part_size = make, size, part_size
        self._batch: dict[int, Any] = {}

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(self._size)[index]]
        if index in self._batch:
            return self._batch[index]
        number, place = divmod(range(self._size)[index], self._part_size)
        return self._make(*self._part(number))[place]

    def __iter__(self) -> Iterator[Any]:
        for number in range(-(-self._size // self._part_size)):
            yield from self._make(*self._part(number))

    def mapped(self, convert: Callable[[Any], Any]) -> "StreamedExamples":
        """Returns these examples converted, which also happens ahead of their use."""
        return StreamedExamples(
            partial(_converted, convert, self._make), self._size, self._part_size
        )

    def _part(self, number: int) -> Part:
        return number, min(self._part_size, self._size - number * self._part_size)

    def batches(
        self, size: int, seed: int, start: int, log: Callable[[str], None]
    ) -> Generator[list[int], None, None]:
        """Yields the indices of each batch for ever, after `start` examples have been drawn."""
        with closing(self.drawn(seed, start, log)) as drawn:
            while True:
                batch = list(islice(drawn, size))
                self._batch = dict(batch)
                yield [index for index, _ in batch]

    def drawn(
        self, seed: int, start: int, log: Callable[[str], None]
    ) -> Generator[tuple[int, Any], None, None]:
        """Yields indices with their examples in the order of training, from place `start` on."""
        windows, planned = tee(self._windows(seed, start))
        parts = (part for window in planned for part in window.parts)
        with closing(generate(self._make, parts, _PARTS_SHUFFLED_TOGETHER, log)) as generated:
            for window in windows:
                pairs: list[tuple[int, Any]] = []
                for number, size in window.parts:
                    first = number * self._part_size
                    pairs += zip(range(first, first + size), next(generated), strict=True)
                random = np.random.default_rng([seed, window.epoch, 1 + window.parts[0][0]])
                for place in random.permutation(len(pairs))[window.skipped :].tolist():
                    yield pairs[place]

    def _windows(self, seed: int, start: int) -> Iterator[_Window]:
        first_epoch, skipped = divmod(start, self._size)
        for epoch in count(first_epoch):
            random = np.random.default_rng([seed, epoch])
            order = random.permutation(-(-self._size // self._part_size))
            for first in range(0, len(order), _PARTS_SHUFFLED_TOGETHER):
                numbers = order[first : first + _PARTS_SHUFFLED_TOGETHER].tolist()
                parts = list(map(self._part, numbers))
                size = sum(part_size for _, part_size in parts)
                if skipped < size:
                    yield _Window(epoch, parts, skipped)
                skipped = max(0, skipped - size)


def _converted(convert: Callable[[Any], Any], make: Make, number: int, size: int) -> list[Any]:
    return list(map(convert, make(number, size)))


class SpooledExamples(Sequence[Any]):
    """Examples that are generated once and kept in a temporary file, to be read in any order.

    The file has no name, so nothing else can write to it, and it vanishes with the process.
    """

    def __init__(self, examples: Iterable[Any]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, _close, self._file)
        self._offsets = array("q", [0])
        for example in examples:
            self._offsets.append(self._offsets[-1] + self._file.write(pickle.dumps(example)))
        self._file.flush()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        row = range(len(self))[index]
        start, stop = self._offsets[row : row + 2]
        return pickle.loads(os.pread(self._file.fileno(), stop - start, start))


def _close(file: Any) -> None:
    with suppress(OSError):  # on a full disk, flushing fails once more
        file.close()

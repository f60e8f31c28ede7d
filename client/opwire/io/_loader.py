"""`DataLoader`."""

import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from copy import copy
from itertools import cycle
from numbers import Number
from typing import Any

import numpy as np

from opwire._graph.random_keys import KEY_SOURCE, KeyStream
from opwire._namespaces import export
from opwire._ops.creation import to_tensor
from opwire._ops.join_split import stack
from opwire._tensor.tensor import Tensor
from opwire.io._datasets import IterableDataset, Subset, TensorDataset
from opwire.io._samplers import BatchSampler
from opwire_core.contexts import assigned
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError

_WORKER = ContextVar["_Worker | None"]("worker", default=None)


class DataLoader:
    """Batches of a data set's samples, with each array in them made a tensor.

    Samples are loaded by the calling thread. With `num_workers`, it acts as each worker in turn.

    Args:
        batch_size: None gives each sample as it is.
        collate_fn: Makes a batch from a list of samples. By default each field is stacked.

    >>> [x.tolist() for x in DataLoader(range(5), batch_size=2, drop_last=True)]
    [[0, 1], [2, 3]]
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: object = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        if is_stream and (shuffle or batch_sampler is not None):
            raise InvalidArgumentError("DataLoader: an IterableDataset has only its own order")
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise InvalidArgumentError(
                "DataLoader: a batch_sampler decides batch_size, shuffle and drop_last"
            )
        if batch_sampler is None:
            indexed, stream = (None, dataset) if is_stream else (dataset, None)
            size = 1 if batch_size is None else batch_size
            batch_sampler = BatchSampler(indexed, stream, shuffle, size, drop_last)
        self.dataset, self.batch_sampler, self.batch_size = dataset, batch_sampler, batch_size
        self.collate_fn, self.drop_last = collate_fn, drop_last
        self.num_workers, self.worker_init_fn = num_workers, worker_init_fn
        self._is_persistent, self._started = persistent_workers, list[_Worker]()
        self._place = places[0] if isinstance(places, list | tuple) else places

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            raise InvalidDTypeError("DataLoader: an IterableDataset has no length")
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        if not self.num_workers:
            batches: Iterator[Any] = (
                self._batch(self.dataset, chosen) for chosen in self.batch_sampler
            )
        elif isinstance(self.dataset, IterableDataset):
            batches = self._streams_in_turn(self._workers())
        else:
            turns = zip(cycle(self._workers()), self.batch_sampler)
            batches = (each.run(self._batch, each.dataset, chosen) for each, chosen in turns)
        return _Epoch(self, (_with_tensors(batch, self._place) for batch in batches))

    __call__ = __iter__

    def _workers(self) -> list["_Worker"]:
        if not (self._is_persistent and self._started):
            seed = int(np.random.randint(sys.maxsize, dtype=np.int64))
            self._started = [_Worker(self, number, seed) for number in range(self.num_workers)]
        return self._started

    def _streams_in_turn(self, workers: list["_Worker"]) -> Iterator[Any]:
        size, drop_last = self.batch_sampler.batch_size, self.drop_last
        queue = deque(
            (x, iter(BatchSampler(None, x.dataset, False, size, drop_last))) for x in workers
        )
        while queue:
            worker, stream = turn = queue.popleft()
            if samples := worker.run(next, stream, None):
                yield worker.run(self._batch, worker.dataset, samples)
                queue.append(turn)

    def _batch(self, dataset: Any, chosen: Sequence[Any]) -> Any:
        """`chosen` has the samples of an `IterableDataset`, and indices into any other."""
        if self.batch_size and not self.collate_fn and (rows := _rows(dataset, chosen)):
            return rows
        samples = chosen if isinstance(dataset, IterableDataset) else [dataset[n] for n in chosen]
        if self.batch_size:
            return (self.collate_fn or _collate)(samples)
        return self.collate_fn(samples[0]) if self.collate_fn else samples[0]


class _Epoch(Iterator[Any]):
    """One pass over a loader. As in Paddle, it has the loader's length."""

    def __init__(self, loader: DataLoader, batches: Iterator[Any]) -> None:
        self._loader, self._batches = loader, batches

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)


class _Worker:
    """What a process of Paddle's has to itself: a data set, and generators with Paddle's seeds."""

    def __init__(self, loader: DataLoader, number: int, seed: int) -> None:
        self.id, self.num_workers, self.seed = number, loader.num_workers, seed
        has_state = loader.worker_init_fn or isinstance(loader.dataset, IterableDataset)
        self.dataset = copy(loader.dataset) if has_state else loader.dataset
        words = np.random.SeedSequence([number, seed % 2**32, seed >> 32, 0]).generate_state(4)
        in_python, in_numpy = random.Random(seed + number), np.random.RandomState(words)
        self._states: tuple[Any, ...] = in_python.getstate(), in_numpy.get_state()
        self._keys = KeyStream()
        self._keys.restart(seed + number)
        if loader.worker_init_fn:
            self.run(loader.worker_init_fn, number)

    def run(self, function: Callable[..., Any], *args: object) -> Any:
        self._swap_generators()
        try:
            with assigned(_WORKER, self), assigned(KEY_SOURCE, self._keys):
                return function(*args)
        finally:
            self._swap_generators()

    def _swap_generators(self) -> None:
        in_python, in_numpy = self._states
        self._states = random.getstate(), np.random.get_state()
        random.setstate(in_python)
        np.random.set_state(in_numpy)


def get_worker_info() -> _Worker | None:
    """The worker's `id`, `num_workers`, `seed` and `dataset`, while a worker loads a batch."""
    return _WORKER.get()


def _rows(dataset: Any, indices: Sequence[int]) -> list[Any] | None:
    """A whole batch of a `TensorDataset`, by one op for each tensor and not one for each sample."""
    getter = type(dataset).__getitem__
    if getter is Subset.__getitem__:
        return _rows(dataset.dataset, [dataset.indices[index] for index in indices])
    tensors = dataset.tensors if getter is TensorDataset.__getitem__ else []
    if all(isinstance(each, Tensor | np.ndarray) for each in tensors):
        return [each[np.array(indices, np.int64)] for each in tensors]
    return None


def _collate(samples: Sequence[Any]) -> Any:
    first = samples[0]
    if isinstance(first, Tensor):
        return stack(samples)
    if isinstance(first, np.ndarray | np.number | np.bool_ | Number):
        return np.stack(samples)
    if isinstance(first, str | bytes):
        return list(samples)
    if isinstance(first, Mapping):
        return {key: _collate([sample[key] for sample in samples]) for key in first}
    if isinstance(first, Sequence):
        return [_collate(field) for field in zip(*samples, strict=True)]
    raise InvalidDTypeError(
        f"DataLoader: a sample holds a {type(first).__name__}; give arrays, or a collate_fn"
    )


def _with_tensors(batch: Any, place: Any) -> Any:
    if isinstance(batch, np.ndarray):
        return to_tensor(batch, place=place)
    if isinstance(batch, Mapping):
        return {key: _with_tensors(each, place) for key, each in batch.items()}
    if isinstance(batch, list | tuple):
        return [_with_tensors(each, place) for each in batch]
    return batch.to(place) if isinstance(batch, Tensor) else batch


export(globals())

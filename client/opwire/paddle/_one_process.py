"""`paddle.distributed` for a world of one process, which has nothing to share or to wait for."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

from opwire._missing_names import left_out
from opwire.io import BatchSampler
from opwire.nn import Layer
from opwire_core.errors import InvalidArgumentError


class ParallelEnv:
    rank = local_rank = device_id = dev_id = 0
    world_size = nranks = 1


class DataParallel(Layer):
    no_sync = nullcontext

    def __init__(self, layers: Layer, *_: object, **_options: object) -> None:
        super().__init__()
        self._layers = layers

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        return self._layers(*inputs, **keywords)

    def state_dict(self, *args: Any, **keywords: Any) -> Any:
        return self._layers.state_dict(*args, **keywords)

    def set_state_dict(self, *args: Any, **keywords: Any) -> Any:
        return self._layers.set_state_dict(*args, **keywords)

    set_dict = load_dict = set_state_dict


class DistributedBatchSampler(BatchSampler):
    """As in Paddle, the number of the epoch seeds its shuffle."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        if num_replicas not in (None, 1) or rank:
            raise InvalidArgumentError(f"num_replicas: {left_out('distributed training')}")
        super().__init__(dataset, None, shuffle, batch_size, drop_last)
        self.dataset, self.epoch, self.nranks, self.local_rank = dataset, 0, 1, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[Any]:
        if self.shuffle:
            self.sampler = np.random.RandomState(self.epoch).permutation(len(self.dataset)).tolist()
            self.epoch += 1
        return super().__iter__()


def _gather(gathered: list[Any], own: object, *_: object, **_options: object) -> None:
    gathered[:] = [own.clone() if hasattr(own, "clone") else own]


def _recompute(
    function: Callable[..., Any],
    *args: object,
    use_reentrant: bool = True,
    preserve_rng_state: bool = True,
    **keywords: object,
) -> Any:
    return function(*args, **keywords)


def _no_peers() -> None:
    """Model files catch this error, to learn that they are alone."""
    raise AttributeError("there is no hybrid group in a world of one process")


def giving(result: object, names: str) -> dict[str, Any]:
    """Functions of these names, which take any arguments and give `result`."""
    return dict.fromkeys(names.split(), lambda *_, **_options: result)


NAMES: dict[str, Any] = {
    **giving(0, "get_rank worker_index"),
    **giving(1, "get_world_size worker_num"),
    **giving(False, "is_initialized is_available"),
    **giving(None, "init_parallel_env barrier all_reduce broadcast reduce Replicate Shard"),
    **giving(SimpleNamespace(states_={}), "get_rng_state_tracker"),
    **dict.fromkeys(["all_gather", "all_gather_object"], _gather),
    "recompute": _recompute,
    "get_hybrid_communicate_group": _no_peers,
    "ParallelEnv": ParallelEnv,
    "DataParallel": DataParallel,
}

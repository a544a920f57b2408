"""Batches that fit the memory, and shrink when they turn out not to."""

from collections.abc import Callable, Iterator, Sequence

import torch

from factflow.common.errors import FactflowError

CPU_TOKENS = 2048  # more only overflows the processor's caches
CPU_TRAINING_TOKENS = 768  # more adds padding
MOST_TOKENS = 65536


class Budget:
    """How many tokens a batch may hold."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.share = 1.0  # halved each time that memory runs out

    def tokens(self, bytes_per_token: int, on_cpu: int = CPU_TOKENS) -> int:
        if self.device.type != "cuda":
            return int(on_cpu * self.share)
        return int(min(free_memory(self.device) // 2 // bytes_per_token, MOST_TOKENS) * self.share)

    def map[T, R](
        self,
        work: Callable[[Sequence[T]], R],
        items: Sequence[T],
        size: Callable[[T], int],
        bytes_per_token: int,
        on_cpu: int = CPU_TOKENS,
    ) -> Iterator[tuple[Sequence[T], R]]:
        """Yield batches of the items in order, each with its result. `work` must be safe to try again."""
        start = 0
        while start < len(items):
            batch = _fitting(items, start, size, self.tokens(bytes_per_token, on_cpu))
            try:
                result = work(batch)
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    raise FactflowError(
                        "the device's memory does not hold even the smallest batch. Free it, or use a larger device."
                    ) from error
                self.share /= 2
                continue
            yield batch, result
            start += len(batch)


def free_memory(device: torch.device) -> int:
    """With what torch has reserved and is not using."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def _fitting[T](items: Sequence[T], start: int, size: Callable[[T], int], tokens: int) -> Sequence[T]:
    """As many as stay within the budget when padded to the largest, and at least one."""
    largest = size(items[start])
    for end in range(start + 1, len(items)):
        largest = max(largest, size(items[end]))
        if largest * (end + 1 - start) > tokens:
            return items[start:end]
    return items[start:]

"""PyTorch's ordinary calls beside pending communication.

Usage, as 2 PEs: habits.py LIBRARY, where that is built from shim.cc.

One PE queues its work and makes the call. The other PE does its part only once the first has
blocked. PE 0 waits in the all-reduces and PE 1 in the kernels, so each has a first matmul.
"""

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass

import torch

WORDS = 32 * 1024

Ready = Callable[[], None]


@dataclass(frozen=True)
class Habit:
    """A call that waits for the GPU.

    `perform` gets the pending result, and calls its second argument before it can block.
    """

    perform: Callable[[torch.Tensor, Ready], None]
    microseconds_to_block: int = 10_000
    limit_seconds: int = 10


def cpu(result: torch.Tensor, ready: Ready) -> None:
    ready()
    assert result.cpu().all()


def item(result: torch.Tensor, ready: Ready) -> None:
    ready()
    assert result[-1].item() != 0


def empty_cache(_result: torch.Tensor, ready: Ready) -> None:
    torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
    reserved = torch.cuda.memory_reserved()
    ready()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < reserved


def first_matmul(_result: torch.Tensor, ready: Ready) -> None:
    ready()
    ones = torch.ones(256, 256, device="cuda")
    assert (ones @ ones)[0, 0].item() == 256


def pinned_allocation(result: torch.Tensor, ready: Ready) -> None:
    ready()
    pinned = torch.empty(8 << 20, dtype=result.dtype, pin_memory=True)
    pinned[:WORDS].copy_(result)
    assert pinned[:WORDS].all()


def many_streams(result: torch.Tensor, ready: Ready) -> None:
    """Takes more streams than the GPU has hardware queues. PyTorch has 32 of each priority."""
    ready()
    streams = [torch.cuda.Stream(priority=-(i % 2)) for i in range(48)]
    pinned = torch.empty(len(streams), WORDS, dtype=result.dtype, pin_memory=True)
    busy = torch.cuda.current_stream()
    for row, stream in enumerate(streams):
        stream.wait_stream(busy)
        with torch.cuda.stream(stream):
            pinned[row].copy_(result, non_blocking=True)
    torch.cuda.synchronize()
    assert pinned.all()


HABITS = [
    Habit(cpu),
    Habit(item),
    Habit(empty_cache),
    Habit(first_matmul, microseconds_to_block=500_000, limit_seconds=30),
    Habit(pinned_allocation, microseconds_to_block=100_000),
    Habit(many_streams, microseconds_to_block=200_000),
]


class PE:
    """The functions of shim.cc, with tensors as their operands."""

    def __init__(self, library: str) -> None:
        self.shim = ctypes.CDLL(library)
        self.words = ctypes.c_size_t(WORDS)
        self.rank: int = self.shim.shim_start(self.words)

    def all_reduce(self, result: torch.Tensor, source: torch.Tensor) -> None:
        self.shim.shim_all_reduce(address(result), address(source), self.words, current_stream())

    def receive(self, result: torch.Tensor, number: int) -> None:
        serial = ctypes.c_uint64(number)
        self.shim.shim_receive(address(result), self.words, serial, current_stream())

    def send(self, source: torch.Tensor, number: int) -> None:
        serial = ctypes.c_uint64(number)
        self.shim.shim_send(address(source), self.words, serial, current_stream())


def address(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def current_stream() -> ctypes.c_void_p:
    return ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)


def words_of(rank: int, number: int) -> torch.Tensor:
    """What a PE sends in a case, on the host. No word is 0."""
    return torch.arange(WORDS, dtype=torch.int64) + (2 * number + rank) * WORDS


def run_case(pe: PE, habit: Habit, number: int, *, reduces: bool) -> None:
    pending = "a pending all-reduce" if reduces else "a waiting kernel"
    name = f"{habit.perform.__name__} beside {pending}"
    pe.shim.shim_begin(name.encode(), habit.limit_seconds)
    source = words_of(pe.rank, number).cuda()
    result = torch.zeros(WORDS, dtype=torch.int64).cuda()
    torch.cuda.synchronize()

    waits = pe.rank == (0 if reduces else 1)
    if not waits:
        pe.shim.shim_await_block(habit.microseconds_to_block)
    if reduces:
        pe.all_reduce(result, source)
    elif waits:
        pe.receive(result, number)
    else:
        pe.send(source, number)
    if waits:
        habit.perform(result, pe.shim.shim_announce_block)
    torch.cuda.synchronize()

    if reduces:
        assert torch.equal(result.cpu(), words_of(0, number) + words_of(1, number)), name
    elif waits:
        assert torch.equal(result.cpu(), words_of(0, number)), name


def main() -> None:
    torch.set_num_threads(1)
    torch.cuda.init()
    pe = PE(sys.argv[1])
    for i, habit in enumerate(HABITS):
        run_case(pe, habit, 2 * i + 1, reduces=True)
        run_case(pe, habit, 2 * i + 2, reduces=False)
    pe.shim.shim_begin(b"the end", 20)
    pe.shim.shim_finish()
    print(f"PE {pe.rank} passed", flush=True)


if __name__ == "__main__":
    main()

"""The sweep's all-reduces in a graph, on PyTorch's symmetric memory.

The arguments and the output are those of job.h, and the method is that of method.h. Each case is
measured with one shot and with two, and the faster is reported.
"""

import json
import mmap
import os
import statistics
import sys
import time
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem

MAX_COUNT = 1 << 20
MAX_GROWTH = 64
CASE_REPEATS = 40
SILENCE = 0.25
GRAPH_CALLS = 64
SLOT_WORDS = 8
POISON = -1.0


class WrongResult(Exception):
    """All ranks raise it together, so they can go on to the next case."""


class Job:
    """The ranks' agreement through a shared file."""

    def __init__(self, folder: str) -> None:
        self.rank = int(os.environ["WARPRAIL_RANK"])
        self.ranks = int(os.environ["WARPRAIL_SIZE"])
        with open(os.path.join(folder, "shared"), "r+b") as file:
            shared = memoryview(mmap.mmap(file.fileno(), 0))
        self.rounds = shared.cast("Q")
        self.round = 0
        self.reported = 0.0

    def start_together(self) -> None:
        """Waits for all ranks, and releases them closer together than gloo does."""
        self.round += 1
        self.rounds[self.rank * SLOT_WORDS] = self.round
        for rank in range(self.ranks):
            while self.rounds[rank * SLOT_WORDS] < self.round:
                os.sched_yield()

    def max(self, *values: float) -> list[float]:
        """Returns the greatest of each value over all ranks."""
        greatest = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(greatest, dist.ReduceOp.MAX)
        return [float(value) for value in greatest]

    def report(self, **fields: Any) -> None:
        self.reported = time.monotonic()
        if self.rank == 0:
            print(json.dumps(fields), flush=True)


@dataclass(frozen=True)
class Result:
    variant: str
    count: int
    seconds: list[float]

    def per_call(self) -> float:
        return statistics.median(self.seconds) / self.count


class AllReduce:
    """One algorithm at one size. Two shots work in place, which is PyTorch's faster form."""

    def __init__(self, job: Job, source: torch.Tensor, two_shot: bool) -> None:
        self.job, self.source, self.two_shot = job, source, two_shot
        self.target = source if two_shot else torch.empty_like(source)
        self.group: str = dist.group.WORLD.group_name
        self.pattern = torch.arange(len(source), device=source.device).remainder(1021).float()
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self.seed = 0

    def post(self) -> None:
        if self.two_shot:
            torch.ops.symm_mem.two_shot_all_reduce_(self.source, "sum", self.group)
        else:
            torch.ops.symm_mem.one_shot_all_reduce_out(self.source, "sum", self.group, self.target)

    def graph(self, calls: int) -> torch.cuda.CUDAGraph:
        """Returns a graph of that many calls, which has been replayed once."""
        if calls not in self.graphs:
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin()
            for _ in range(calls):
                self.post()
            graph.capture_end()
            graph.replay()
            self.graphs[calls] = graph
        return self.graphs[calls]

    def load(self, count: int) -> torch.Tensor:
        """Fills the source, and returns what the target must hold after that many calls.

        Repeated sums in place would overflow, so there the ranks' addends cancel.
        """
        weights = list(range(1, self.job.ranks + 1))
        if self.two_shot and count > 1:
            weights[-1] = -sum(weights[:-1])
        self.seed += 1
        values = self.pattern + (self.seed % 1000 + 1)
        self.target.fill_(POISON)
        self.source.copy_(values * weights[self.job.rank])
        return values * sum(weights)

    def trial(self, count: int) -> float:
        """Returns the slowest rank's seconds for that many calls."""
        calls = min(count, GRAPH_CALLS)
        graph = self.graph(calls)
        wanted = self.load(count)
        torch.cuda.synchronize()
        self.job.start_together()
        start = time.perf_counter()
        for _ in range(count // calls):
            graph.replay()
        torch.cuda.current_stream().synchronize()
        elapsed = time.perf_counter() - start
        self.job.start_together()  # no check runs beside a rank that is still timed
        seconds, wrong = self.job.max(elapsed, (self.target != wanted).sum().item())
        if wrong:
            raise WrongResult(f"wrong data in {wrong:.0f} elements of a PE's target")
        if time.monotonic() - self.job.reported > SILENCE:
            self.job.report()
        return seconds

    def measure(self, length: float, repeats: int) -> Result:
        self.post()  # a capture cannot load code
        torch.cuda.synchronize()
        count = 1
        samples: list[float] = []
        while len(samples) < repeats:
            seconds = self.trial(count)
            if seconds < length / 2 and count < MAX_COUNT:
                growth = 2
                while growth < MAX_GROWTH and growth * seconds < length:
                    growth *= 2
                count, samples = min(count * growth, MAX_COUNT), []
                continue
            samples.append(seconds)
            if len(samples) > 1 and sum(samples) > max(CASE_REPEATS, 4 * repeats) * length:
                break
        return Result("two-shot" if self.two_shot else "one-shot", count, samples)


def elements_of(case: str) -> int:
    kind, _, size = case.rpartition(",")
    if kind != "allreduce,graph,heap":
        sys.exit(f"bad case: {case}")
    return int(size) // 4


def main() -> None:
    folder, length, repeats, *cases = sys.argv[1:]
    sizes = [elements_of(case) for case in cases]
    job = Job(folder)
    device = torch.device("cuda", job.rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    store = dist.FileStore(os.path.join(folder, "store"), job.ranks)
    dist.init_process_group("gloo", store=store, rank=job.rank, world_size=job.ranks)
    heap = symm_mem.empty(max(sizes), dtype=torch.float32, device=device)
    symm_mem.rendezvous(heap, dist.group.WORLD.group_name)
    torch.cuda.synchronize()
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    job.report(name=f"PyTorch {torch.__version__.partition('+')[0]}")
    for elements in sizes:
        try:
            results = [
                AllReduce(job, heap[:elements], two_shot).measure(float(length), int(repeats))
                for two_shot in (False, True)
            ]
            job.report(**vars(min(results, key=Result.per_call)))
        except WrongResult as wrong:
            job.report(error=str(wrong))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

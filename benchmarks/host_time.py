"""What a node costs the host: the time to queue a long chain of tiny nodes, with no CUDA graph."""

import statistics
import time

import torch

from opgraft._library import launch_count

from .calls import Call, SessionCall, Sessions
from .problem import Problem, WrongResultError
from .results import HostTime
from .workloads import Workload

_LINKS = 200  # of two nodes each; more would fill the driver's queue and wait for the GPU
_WARM_UPS = 20
_SAMPLES = 200


def _chain() -> Workload:
    """Adds, kept apart by nodes that stay with ONNX Runtime, so that neither side fuses anything."""
    values = ["a", *(f"v{link}" for link in range(1, _LINKS)), "y"]
    nodes = " ".join(f"s{link} = Add({values[link]}, b) {values[link + 1]} = Abs(s{link})" for link in range(_LINKS))
    return Workload("add", f"(float[N] a, float[N] b) => (float[N] y) {{ {nodes} }}", {"N": 256})


def _microseconds_to_queue(call: Call) -> float:
    start = time.perf_counter()
    call()
    elapsed = time.perf_counter() - start
    torch.cuda.synchronize()
    return 1e6 * elapsed


def time_on_host(sessions: Sessions) -> HostTime:
    problem = Problem(_chain())
    stock = SessionCall(sessions.stock(problem.workload), problem)
    grafted = SessionCall(sessions.grafted(problem.workload, "Add"), problem)
    stock.forget()
    grafted.forget()

    launches_before = launch_count()
    pairs = [(_microseconds_to_queue(stock), _microseconds_to_queue(grafted)) for _ in range(_WARM_UPS + _SAMPLES)]
    launches = (launch_count() - launches_before) / len(pairs)
    if launches != _LINKS:
        raise WrongResultError(f"a call launched {launches} of our kernels, not {_LINKS}")
    if not torch.equal(stock.outputs[0], grafted.outputs[0]):
        raise WrongResultError("the grafted chain and the stock chain disagree")

    stock_time, grafted_time = (statistics.median(times) for times in zip(*pairs[_WARM_UPS:], strict=True))
    return HostTime(
        stock_node_microseconds=stock_time / (2 * _LINKS), graft_extra_microseconds=(grafted_time - stock_time) / _LINKS
    )

"""Runs one trial, and says what it saw."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, cached_property

from ... import _core
from ..._core import Error
from ..._hosts.devices import open_emulator, open_gpu
from ..._hosts.interface import Session
from ..._hosts.library import library_path
from ..._model.arrays import Array
from ..inside import Observed
from ..jobs import Form, Outcome, Problem, Target, Trial
from .buffers import Buffers
from .capture import capture, find_host_pointer, replayer
from .gpu import Gpu
from .memory import HostMemory, Memory
from .operators import Call, DriverCall, HostCall, library_runner, open_host

_STREAM_DESTROYED = Problem("fault", "it destroys the host's stream. The stream is only lent: never destroy it")


class _Found(Exception):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


class Rig:
    """Keeps the last node loaded, so that what it remembers from one run shows in the next."""

    def __init__(self, last_words: Callable[[Problem | None], None]) -> None:
        self._last_words = last_words
        self._emulator = cache(open_emulator)
        self._node: object = None
        self._runners: dict[tuple[str, str | None], tuple[_core.Runner, Observed | None]] = {}
        self._hosts: dict[str, Session] = {}
        self._graph_hosts: list[Session] = []  # ending one while CUDA is busy may abort the process

    @cached_property
    def _gpu(self) -> Gpu:
        return Gpu()

    def run(self, target: Target, inputs: Sequence[Array | Form], trial: Trial) -> Outcome:
        on_gpu = target.device == "cuda"
        emulator = self._emulator(find_races=target.hand_written) if target.device == "emulator" else None
        if self._node != (node := tuple(target.node.output)):
            self._node, self._runners, self._hosts = node, {}, {}

        memory: Memory = self._gpu if on_gpu else HostMemory()
        with ExitStack() as owner:
            buffers = Buffers(memory, trial, emulator, owner)
            for name, data in zip(target.node.input, inputs, strict=True):
                buffers.input(name, data)
            call = self._call(target, trial, buffers, memory, emulator)
            try:
                if trial.mode == "inspect":
                    self._inspect(capture(self._gpu.stream, call.enqueue, owner, strict=False), buffers, crashed=True)
                    return Outcome()
                self._complete(call.enqueue, memory)
                if trial.mode == "busy":
                    self._run_behind_other_work(call, buffers, owner)
                elif trial.mode == "graph":
                    self._replay(call, buffers, owner)
                if damage := buffers.damage(target.node.input, inputs):
                    return Outcome(Problem("fault", damage))
                outcome = replace(call.collect(), buffers=[each.label for each in buffers.all])
            except _Found as found:
                owner.pop_all()  # the process is about to be replaced, and CUDA may no longer answer
                return Outcome(found.problem)
            except Error as error:
                return Outcome(Problem.of(error))
        if target.library and not trial.host:
            outcome.launches = 1  # the call itself, since what it launches is its own affair
        return outcome

    def _call(
        self, target: Target, trial: Trial, buffers: Buffers, memory: Memory, emulator: _core.Device | None
    ) -> Call:
        if trial.host:
            outputs = [buffers.output(*each) for each in zip(target.node.output, trial.outputs, strict=True)]
            host = self._hosts.get(trial.host)
            inputs, stream = list(buffers.inputs.values()), memory.stream or None
            if host is None:
                host = self._hosts[trial.host] = open_host(trial.host, target, inputs, outputs, stream, graph=False)
            if trial.mode == "graph" and host.captures_itself:
                self._graph_hosts.append(host := open_host(trial.host, target, inputs, outputs, stream, graph=True))
            return HostCall(host, target.library or library_path(trial.host), outputs, buffers)
        if (key := (target.device, trial.observed_plan)) not in self._runners:
            observed = None
            if target.payload:
                program = _core.Program(target.payload)
                if trial.observed_plan:
                    program = (observed := Observed(program, trial.observed_plan)).program
                runner = _core.Runner(program, emulator or open_gpu([program]), target.name)
            else:
                runner = library_runner(target, [buffers.inputs[name] for name in target.node.input])
            self._runners[key] = runner, observed
        runner, observed = self._runners[key]
        return DriverCall(runner, target.node, buffers, memory.stream, observed)

    def _complete(self, work: Callable[[], None], memory: Memory) -> None:
        """A crash or a lost stream comes before any error that `work` raises, which may only be its echo."""
        try:
            work()
        finally:
            try:
                memory.finish()
            except Error as error:
                raise _Found(Problem("crash", f"it kills the CUDA context: {error}", type(error))) from None
            if isinstance(memory, Gpu):
                self._last_words(_STREAM_DESTROYED)
                if not memory.stream_exists():
                    raise _Found(_STREAM_DESTROYED)
                self._last_words(None)

    def _run_behind_other_work(self, call: Call, buffers: Buffers, owner: ExitStack) -> None:
        """The stream writes the inputs late, and wipes out whatever was written too early."""
        gpu = self._gpu
        copies = [(each, gpu.reserve(each.size + 1, "aligned", owner)[0]) for each in buffers.inputs.values()]
        for buffer, copy in copies:
            gpu.copy(copy, buffer.address, buffer.size)
            gpu.fill(buffer.address, 0, buffer.size)
        gpu.keep_busy()
        for buffer, copy in copies:
            gpu.copy_later(buffer.address, copy, buffer.size, gpu.stream)
        for buffer in buffers.results.values():
            gpu.fill_later(buffer.address, buffers.poison_byte, buffer.size, gpu.stream)
        self._complete(call.enqueue, gpu)

    def _replay(self, call: Call, buffers: Buffers, owner: ExitStack) -> None:
        replay = call.enqueue if call.captures_itself else self._capture(call, buffers, owner)
        for _ in range(2):
            for buffer in buffers.results.values():
                buffers.poison(buffer)
            self._complete(replay, self._gpu)

    def _capture(self, call: Call, buffers: Buffers, owner: ExitStack) -> Callable[[], None]:
        gpu = self._gpu
        for buffer in buffers.results.values():
            buffers.poison(buffer)
        graph = capture(gpu.stream, call.enqueue, owner, strict=True)
        if graph is None:
            if capture(gpu.stream, call.enqueue, owner, strict=False) is None:
                text = "it waits for the GPU during CUDA graph capture. Put work on the stream and return"
            else:
                text = "it allocates or frees GPU memory during CUDA graph capture. Use the context's scratch"
            raise _Found(Problem("fault", text))
        self._complete(lambda: None, gpu)
        for buffer in buffers.results.values():
            if not buffers.is_untouched(buffer):
                text = f"it writes {buffer.label} on the default stream, or another that is not the host's"
                raise _Found(Problem("fault", f"{text}. Launch on the context's stream"))
        self._inspect(graph, buffers, crashed=False)
        return replayer(gpu.stream, graph, owner)

    def _inspect(self, graph: int | None, buffers: Buffers, *, crashed: bool) -> None:
        if graph is not None and (text := find_host_pointer(graph, buffers.all, crashed=crashed)):
            raise _Found(Problem("fault", text))

"""What can be verified: grafts, and the nodes of an SDK library. Each knows how to run, and what is right."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx import NodeProto

from .._core import Error
from .._kernels.declaration import Declaration
from .._kernels.interpreted import UNCHECKED, InterpretedRunner
from .._kernels.origin import declaration_of
from .._kernels.reference import python_reference
from .._messages import listed
from .._model.arrays import Array
from .._model.files import FilePath, Model
from .._model.grafts import Graft
from .._model.graphs import all_nodes, label
from .._operators.recipe import Random
from .._operators.recipes import find_recipe
from .._operators.reference import Refused, Tensor
from .._operators.sorting.samples import handed_over
from .compare import Tolerance
from .inside import Judge, WrongKernel, plans_with_intermediates
from .jobs import Form, Intermediate, Outcome, Problem, Target, Trial
from .order import Groups, groups_of, matched_rows, sorted_rows
from .report import CaseReport
from .rounding import Evaluator, shake
from .sizes import has_only_empty_outputs
from .worker import Worker, hung

Expected = list[Tensor] | Refused | None


class BrokenReference(Refused):
    """The reference has no result because it has a fault itself, or a kernel whose result it needs has one."""


class Subject(ABC):
    reference: str | None = None
    """What its values are compared with."""
    interpreted = False
    uses_tf32 = False
    always_empty = False
    has_products = False
    observable_plans: Collection[str] = ()
    unordered: Groups = ()

    def __init__(self, target: Target, worker: Worker) -> None:
        self.timeout = worker.timeout
        self.target, self.node, self.name, self._worker = target, target.node, target.name, worker
        self.notes: list[str] = []
        """What is left unchecked."""

    def run(self, inputs: Sequence[Array | Form], trial: Trial, timeout: float | None = None) -> Outcome:
        return self._worker.run(self.target, inputs, trial, timeout)

    def in_order_of(
        self, expected: Expected | Sequence[Tensor], outputs: Sequence[Array], tolerance: Tolerance
    ) -> list[Array]:
        """The outputs, with any rows whose order is free where the reference has them."""
        if not self.unordered:
            return list(outputs)
        if not isinstance(expected, Sequence):
            return sorted_rows(self.unordered, outputs)
        allowed = list(map(tolerance.for_hand_written, self.node.output, expected))
        return matched_rows(self.unordered, outputs, [x.data for x in expected], allowed)

    @abstractmethod
    def expect(self, inputs: Sequence[Array]) -> Expected: ...

    def perturbed(self, inputs: Sequence[Array], tolerance: Tolerance, random: Random) -> dict[str, Array]:
        """Its outputs as another right kernel might give them. Raises Refused."""
        outputs = {}
        for name, x in zip(self.node.output, self._shaken(inputs, random), strict=True):
            reach = tolerance.beyond_rounding(name, x, loosely=self.target.hand_written)
            outputs[name] = (x if reach is None else shake(x, reach, random)).stored()
        return outputs

    def _shaken(self, inputs: Sequence[Array], random: Random) -> list[Tensor]:
        if isinstance(expected := self.expect(inputs), list):
            return expected
        if expected or (outcome := self.run(inputs, Trial())).problem:
            raise Refused(f"node {self.name!r} does not take its inputs")
        return list(map(Tensor.exact, sorted_rows(self.unordered, outcome.outputs)))

    def expect_of_fallback(self, inputs: Sequence[Array]) -> Expected:
        """What a host without our library computes, where that is not the reference."""
        return None

    def judge_kernels(self, inputs: Sequence[Array], outcome: Outcome) -> None:
        """For a run of one of `observable_plans`. Raises WrongKernel or Refused."""
        raise NotImplementedError

    def objection(self, inputs: Sequence[Array]) -> str | None:
        """Why the node, which would not notice, must not be run on these inputs."""
        return None

    @abstractmethod
    def is_refusal(self, problem: Problem, inputs: Sequence[Array]) -> bool:
        """Whether the problem is only the node's way of saying that it does not take these inputs."""


class GraftSubject(Subject):
    def __init__(self, model: Model, graft: Graft, kernels: Sequence[Declaration], device: str, worker: Worker) -> None:
        opsets, hand_written = list(model.proto.opset_import), graft.declared is not None
        target = Target(graft.node, graft.name, device, graft.payload, None, graft.function, opsets, hand_written)
        super().__init__(target, worker)
        self.graft, self.recipe = graft, find_recipe(graft)
        if graft.declared and graft.declared.any_order:
            self.unordered = groups_of(graft.program.exact_sizes)
        self.uses_tf32 = any("tf32" in plan["label"] for plan in graft.description["plans"])
        if graft.function is None and not hand_written:
            raise Error(f"Graft {graft.name!r} has lost its function, so there is nothing to compare it with.")
        self._function = graft.function and Evaluator(graft.name, graft.function, self.uses_tf32, worker.timeout)
        self.has_products = bool(self._function and self._function.has_products)
        if self.has_products and not hand_written:
            self.observable_plans = plans_with_intermediates(graft.program)
        self._handed_over = handed_over(self.recipe.function)
        self.kernel = kernel = declaration_of(graft, kernels)
        self._python = python_reference(graft, kernel) if kernel else None
        self.reference = "its declaration's reference" if self._python else "its function" if graft.function else None
        if self.reference is None:
            remedy = "Give its declaration one" if kernel else "If its declaration has one, pass that with --kernels"
            self.notes.append(f"Values were not compared, since there is no reference. {remedy}.")
        self.always_empty = has_only_empty_outputs(graft.program)
        if self.always_empty:
            self.notes.append("Its outputs are always empty, so only their types and shapes were compared.")

        self.interpreted = device == "emulator" and not graft.emulable
        if self.interpreted:
            self._interpreter = InterpretedRunner(graft, kernel)
            self.notes.append(UNCHECKED)

    def run(self, inputs: Sequence[Array | Form], trial: Trial, timeout: float | None = None) -> Outcome:
        if not self.interpreted:
            return super().run(inputs, trial, timeout)
        arrays, seconds = [each for each in inputs if not isinstance(each, Form)], timeout or self.timeout
        try:  # it has a child process of its own
            outputs, steps = self._interpreter.run(arrays, poison=trial.poison, timeout=seconds)
        except TimeoutError:
            return hung(seconds)
        except Error as error:
            return Outcome(Problem("error", str(error)))
        return Outcome(None, outputs, "Triton's interpreter", steps, len(steps))

    def expect(self, inputs: Sequence[Array]) -> Expected:
        if self._python:
            try:
                return [Tensor.exact(array) for array in self._python(inputs)]
            except Error as error:
                return Refused(str(error))
        return self._evaluate_function(inputs)

    def _shaken(self, inputs: Sequence[Array], random: Random) -> list[Tensor]:
        if self._python or not self._function:
            return super()._shaken(inputs, random)
        return self._function.shaken(inputs, random)

    def expect_of_fallback(self, inputs: Sequence[Array]) -> Expected:
        try:
            return self._evaluate_function(inputs) if self._python else None
        except Error as error:
            if (note := f"Values were not compared with its function. {error}") not in self.notes:
                self.notes.append(note)
            return None

    def judge_kernels(self, inputs: Sequence[Array], outcome: Outcome) -> None:
        assert self._function
        stored = {each.value: each for each in self._stored(outcome)}
        self._function.bounded_in_pieces(inputs, Judge(stored, self.uses_tf32, bool(self._handed_over)))

    def objection(self, inputs: Sequence[Array]) -> str | None:
        shapes = [array.shape for array in inputs]
        if self.target.hand_written and self.takes(shapes):
            for name, array, limit in zip(
                self.node.input, inputs, self.graft.program.index_limits(shapes), strict=True
            ):
                if limit is not None and array.size and array.max() >= limit:
                    return f"input {name!r} holds the index {array.max()}, but is declared to stay below {limit}"
        return None

    def programs(self, shapes: Sequence[Sequence[int]]) -> list[int]:
        """How many each launch has in Triton's interpreter."""
        return self._interpreter.programs(shapes)

    def never_ran(self, cases: Sequence[CaseReport]) -> list[str]:
        """The labels of the launches that all cases left out, but for those of plans for other GPUs."""
        plans, modules = self.graft.description["plans"], self.graft.description["modules"]

        def launches(plan: dict[str, Any]) -> list[dict[str, Any]]:
            return [step for step in plan["steps"] if step["module"] is not None]

        def architectures(plan: dict[str, Any]) -> set[int]:
            used = [modules[step["module"]] for step in launches(plan)]
            return {image["architecture"] for each in used if each["language"] == "triton" for image in each["images"]}

        if self.interpreted:  # it runs functions, and knows no variants
            labels = [step["label"].partition(" for sm_")[0] for plan in plans for step in launches(plan)]
        else:
            chosen = {case.plan for case in cases}
            here = [architectures(plan) for plan in plans if plan["label"] in chosen]
            labels = [step["label"] for plan in plans if architectures(plan) in here for step in launches(plan)]
        ran = {step for case in cases if not case.skipped for step in case.steps}
        return [label for label in dict.fromkeys(labels) if label not in ran]

    def _evaluate_function(self, inputs: Sequence[Array]) -> Expected:
        try:
            if self._function and (stored := self._observe_handovers(inputs)):
                return self._function.bounded_in_pieces(inputs, Judge(stored, self.uses_tf32, has_capacities=True))
            return self._function.bounded(inputs) if self._function else None
        except Refused as refusal:
            return refusal
        except WrongKernel as wrong:
            return BrokenReference(str(wrong))

    def _observe_handovers(self, inputs: Sequence[Array]) -> dict[str, Intermediate]:
        """One rounding can change what a node selects, so the reference must select from the kernels' own numbers."""
        if not self._handed_over or not self.graft.function or (outcome := self.run(inputs, Trial())).problem:
            return {}
        if outcome.plan in plans_with_intermediates(self.graft.program):
            outcome = self.run(inputs, Trial(observed_plan=outcome.plan))
        stored = [] if outcome.problem else self._stored(outcome)
        return {each.value: each for each in stored if each.value in self._handed_over}

    def _stored(self, outcome: Outcome) -> list[Intermediate]:
        assert self.graft.function
        outputs = zip(self.node.output, self.graft.function.output, outcome.outputs, strict=True)
        ends = [Intermediate(name, value, "a step that writes an output", True, data) for name, value, data in outputs]
        return [*outcome.intermediates, *ends]

    def is_refusal(self, problem: Problem, inputs: Sequence[Array]) -> bool:
        return problem.kind == "error" and not self.takes([array.shape for array in inputs])

    def takes(self, shapes: Sequence[Sequence[int]]) -> bool:
        try:
            self.graft.program.output_shapes(shapes)
        except Error:
            return False
        return True


class LibrarySubject(Subject):
    def __init__(self, target: Target, has_cpu_side: bool, worker: Worker) -> None:
        super().__init__(target, worker)
        if target.device == "cuda" and has_cpu_side:
            self.reference = "its CPU side"
        elif has_cpu_side:
            self.notes.append("Values were not compared: only the CPU side ran, which is the reference for the GPU's.")
        else:
            self.notes.append("Values were not compared, since there is no reference. Give the operator a CPU side.")

    def expect(self, inputs: Sequence[Array]) -> Expected:
        if self.reference is None:
            return None
        outcome = self._worker.run(replace(self.target, device="cpu"), inputs, Trial())
        if outcome.problem:
            return (Refused if self.is_refusal(outcome.problem, inputs) else BrokenReference)(outcome.problem.text)
        return [Tensor.exact(array) for array in outcome.outputs]

    def is_refusal(self, problem: Problem, inputs: Sequence[Array]) -> bool:
        return problem.kind == "error"


def library_subjects(model: Model, library: FilePath, device: str, worker: Worker) -> list[LibrarySubject]:
    path = str(Path(library).absolute())
    sides = worker.list_operators(path)

    def is_defined(node: NodeProto) -> bool:
        return (node.domain, node.op_type) in sides

    if nested := next(filter(is_defined, all_nodes(model.proto)[len(model.proto.graph.node) :]), None):
        raise Error(f"Node {label(nested)!r} is inside a subgraph or a function. Verify it in a model of its own.")
    subjects = []
    for node in filter(is_defined, model.proto.graph.node):
        has_cpu, has_cuda = sides[node.domain, node.op_type]
        if not has_cpu and device != "cuda":
            raise Error(f"Node {label(node)!r}: {node.op_type} has no CPU side, so only the device 'cuda' can run it.")
        place = "cuda" if has_cuda and device == "cuda" else "cpu"
        target = Target(
            node, label(node), place, library=path, opsets=list(model.proto.opset_import), hand_written=True
        )
        subjects.append(LibrarySubject(target, has_cpu, worker))
    if not subjects:
        names = listed(f"{domain}::{name}" for domain, name in sides)
        raise Error(f"{model.title} has no node that {library} defines. Its operators are {names}.")
    return subjects

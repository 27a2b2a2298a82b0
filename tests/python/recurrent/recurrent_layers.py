"""Models of one recurrent node, data for them, and the comparison with the float64 reference."""

from dataclasses import dataclass, field
from functools import cached_property

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

import opgraft
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from opgraft._operators.recurrent.reference import FORMULAS
from opgraft._operators.reference import Tensor
from opgraft._verify.compare import Tolerance

TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32, "float64": np.float64}
# However generous the reference is, a result must be this close, relative to the largest.
LIMITS = {"float16": 8e-3, "bfloat16": 6e-2, "float32": 1e-5, "float64": 1e-13}
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ROLES = ["x", "w", "r", "b", "lengths", "initial_h", "initial_c", "p"]
PLANS = ["block", "cluster", "grid", "cudnn", "plain"]
RESULTS = ["y", "y_h", "y_c"]


@dataclass
class Layer:
    op_type: str
    dtype: str = "float32"
    hidden: int = 5
    width: int = 3
    optional: str = "b"
    """The optional inputs that it has."""
    outputs: str = "y y_h"
    attributes: dict = field(default_factory=dict)
    constant_weights: bool = True

    def __str__(self):
        return f"{self.op_type}-{self.dtype}-{self.hidden}"

    def shapes(self, steps, batch):
        ways = 2 if self.attributes.get("direction") == "bidirectional" else 1
        rows, batch_first = GATES[self.op_type] * self.hidden, self.attributes.get("layout")
        state = (batch, ways, self.hidden) if batch_first else (ways, batch, self.hidden)
        shapes = {
            "x": (batch, steps, self.width) if batch_first else (steps, batch, self.width),
            "w": (ways, rows, self.width),
            "r": (ways, rows, self.hidden),
            "b": (ways, 2 * rows),
            "lengths": (batch,),
            "p": (ways, 3 * self.hidden),
            "y": (batch, steps, ways, self.hidden) if batch_first else (steps, ways, batch, self.hidden),
            **dict.fromkeys(["initial_h", "initial_c", "y_h", "y_c"], state),
        }
        return {name: shapes[name] for name in self.inputs + self.results}

    @property
    def inputs(self):
        return [role for role in ROLES if role in ["x", "w", "r", *self.optional.split()]]

    @property
    def results(self):
        return [name for name in RESULTS if name in self.outputs.split()]

    def _weights(self, random):
        scales = {"w": max(self.width, 1) ** -0.5, "r": 0.6 * self.hidden**-0.5, "b": 0.3, "p": 0.3}
        shapes = {name: shape for name, shape in self.shapes(0, 0).items() if name in scales}
        return {name: random.normal(0, scales[name], shape).astype(TYPES[self.dtype]) for name, shape in shapes.items()}

    @cached_property
    def constants(self):
        return self._weights(np.random.default_rng(1)) if self.constant_weights else {}

    @cached_property
    def model(self):
        def value(name):
            dtype = np.dtype(np.int32 if name == "lengths" else TYPES[self.dtype])
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shapes[name])

        def slots(names):
            return [
                name if name in shapes else "" for name in names[: max(map(names.index, shapes.keys() & names)) + 1]
            ]

        shapes = self.shapes("steps", "batch")
        node = helper.make_node(
            self.op_type, slots(ROLES), slots(RESULTS), "layer", hidden_size=self.hidden, **self.attributes
        )
        graph = helper.make_graph(
            [node],
            "recurrent",
            [value(name) for name in self.inputs if name not in self.constants],
            [value(name) for name in self.results],
            [numpy_helper.from_array(array, name) for name, array in self.constants.items()],
        )
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 22)])

    def feeds(self, steps, batch, seed=0):
        """Lengths are ragged, with a full and an empty sequence. The padding of X is NaN, which must not spread."""
        random = np.random.default_rng([seed, steps, batch])
        feeds = {} if self.constant_weights else self._weights(random)
        for name, shape in self.shapes(steps, batch).items():
            if name in ("x", "initial_h", "initial_c"):
                feeds[name] = random.normal(0, 1 if name == "x" else 0.5, shape).astype(TYPES[self.dtype])
        if "lengths" in self.inputs:
            lengths = feeds["lengths"] = random.integers(0, steps + 1, batch, np.int32)
            lengths[1:2], lengths[2:3] = steps, 0
            padding = np.arange(steps)[:, None] >= lengths
            feeds["x"][padding.T if self.attributes.get("layout") else padding] = np.nan
        return {name: feeds[name] for name in self.inputs if name in feeds}

    def expected(self, feeds):
        arrays = self.constants | feeds
        inputs = [Tensor.exact(arrays[role]) if role in arrays else None for role in ROLES]
        with np.errstate(all="ignore"):
            tensors = dict(zip(RESULTS, FORMULAS[self.op_type](*inputs, **self.attributes), strict=False))
        return [tensors[name] for name in self.results]

    def check(self, outputs, expected, context=""):
        for name, got, wanted in zip(self.results, outputs, expected, strict=True):
            where = f"{name}, {context}, of {self!r}"
            assert (got.dtype, got.shape) == (TYPES[self.dtype], wanted.shape), where
            mismatch = Tolerance().compare(name, got, wanted).mismatch
            assert mismatch is None, f"{mismatch} in {where}"
            decided = np.isfinite(wanted.slack)
            assert 2 * decided.sum() >= decided.size, f"the reference says too little about {where}"
            error = np.abs(got.astype("f8") - wanted.data).max(where=decided, initial=0)
            assert error <= LIMITS[self.dtype] * np.abs(wanted.data).max(initial=1), where


def build(model, device, **options):
    return opgraft.build(model, arch=[] if device == "emulator" else None, **options)


def plans_of(grafted):
    (graft,) = find_grafts(load(grafted))
    return [plan["label"] for plan in graft.description["plans"]]


def on_every_plan(model, device, emulated=("plain",), **options):
    """The model as it is built by default, and then with each plan that it can have on this device, alone."""
    if device == "cuda":
        yield "default", build(model, device, **options)
    for plan in [*PLANS, "mma"] if device == "cuda" else emulated:
        try:
            yield plan, build(model, device, plan=plan, **options)
        except opgraft.Error as error:
            if plan == "plain" or "has no plan" not in str(error):
                raise

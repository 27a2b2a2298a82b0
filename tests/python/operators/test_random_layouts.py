"""Seeded chains of transposes, reductions, scans and scatters, at sizes that reach each version of their kernels."""

import random

import numpy as np
import pytest

import opgraft
from tests.support.generated import ints, verified
from tests.support.small_models import parse

PLANS = [None, "any shapes", None, "expected shapes, 64"]
SIZES = [2, 3, 8, 12, 24, 33, 40]


class Chain:
    """Every tensor keeps rank 3. An axis is a number or the name of a size."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.sizes = {name: self.random.choice(SIZES) for name in "abc"}
        if seed % 3 == 0:
            self.sizes = dict(zip("abc", self.random.sample([2, 4, self.random.choice([2504, 5003])], 3), strict=True))
        self.plan = PLANS[seed % len(PLANS)]
        self.shape = [name if self.random.random() < 0.6 else size for name, size in self.sizes.items()]
        self.shape[0] = "a"  # or there would be no 64-bit plan
        self.kind = self.random.choice(["float", "float16", "double"])
        self.inputs, self.outputs, self.nodes = [self.declared("t0")], [], []
        self.weights = {"end": ints(2**63 - 1)} | {f"list{k}": ints(k) for k in range(3)}
        self.weights |= {f"axis{k}": np.array(k) for k in range(3)}
        self.made = 0
        for _ in range(self.random.randint(2, 4)):
            self.link(self.random.randrange(3), f"t{self.made}", f"t{self.made + 1}")
            self.made += 1
            if self.random.random() < 0.25:
                self.outputs.append(self.declared(f"t{self.made}"))
        self.outputs = list(dict.fromkeys([*self.outputs, self.declared(f"t{self.made}")]))

    def declared(self, name, kind=None):
        return f"{kind or self.kind}[{', '.join(map(str, self.shape))}] {name}"

    def link(self, axis, x, y):
        pick = self.random.choice
        step = pick(["transpose", "transpose", "softmax", "centre", "reduce", "scan", "roll", "add", "scatter"])
        if step == "transpose":
            order = self.random.sample(range(3), 3)
            self.shape = [self.shape[k] for k in order]
            self.nodes.append(f"{y} = Transpose<perm={order}>({x})")
        elif step == "softmax":
            self.nodes.append(f"{y} = Softmax<axis={axis}>({x})")
        elif step == "centre":
            self.nodes.append(f"m{y} = ReduceMean({x}, list{axis})  {y} = Sub({x}, m{y})")
        elif step == "reduce":
            self.shape[axis] = 1
            self.nodes.append(f"{y} = {pick(['ReduceMax', 'ReduceMean', 'ReduceLogSumExp'])}({x}, list{axis})")
        elif step == "scan":
            self.nodes.append(f"{y} = CumSum<exclusive={pick([0, 1])}, reverse={pick([0, 0, 1])}>({x}, axis{axis})")
        elif step == "roll":
            self.nodes.append(f"p{y} = Slice({x}, list2, end, list{axis})  q{y} = Slice({x}, list0, list2, list{axis})")
            self.nodes.append(f"{y} = Concat<axis={axis}>(p{y}, q{y})")
        elif step == "add":
            self.inputs.append(self.declared(f"u{y}"))
            self.nodes.append(f"{y} = Add({x}, u{y})")
        else:
            self.inputs += [self.declared(f"i{y}", "int64"), self.declared(f"u{y}")]
            reduction = pick(["none", "add", "max"])
            self.nodes.append(f'{y} = ScatterElements<axis={axis}, reduction="{reduction}">(u{y}, i{y}, {x})')

    def check(self, device):
        text = f"({', '.join(self.inputs)}) => ({', '.join(self.outputs)}) {{ {'  '.join(self.nodes)} }}"
        print(text, self.sizes)
        model = parse(text, 18, 10, **{name: value for name, value in self.weights.items() if name in text})
        model = opgraft.build(model, op_types=["*"], arch=[] if device == "emulator" else None, plan=self.plan)
        named = {dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim}
        verified(model, device, shapes={name: size for name, size in self.sizes.items() if name in named} or None)


@pytest.mark.parametrize("seed", range(6))
def test_in_the_emulator(seed):
    Chain(seed).check("emulator")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(40))
def test_on_a_gpu(seed):
    Chain(seed).check("cuda")

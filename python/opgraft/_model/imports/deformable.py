"""Multi-scale deformable attention and deformable convolution, in the conventions of their plugins."""

from typing import Literal

from ..._core import Error
from ..writer import INT32, Term
from .sampling import bilinear
from .signatures import Count, Import, Integer, Padding, Pair

Version = Literal["1", "2"]

_FIRST_DEFORM_CONV = 19


def _attended(
    value: Term, shapes: Term, starts: Term, places: Term, weights: Term, *, moves: Term | None = None
) -> Term:
    """Gives [batch, queries, heads, channels].

    `places` are [batch, queries, heads, levels, points, 2], as x and y from 0 to 1. `moves` are like them, in elements.
    """
    batch, _, heads, channels = value.floats(4).sizes()
    queries, levels, points = weights.size(1), shapes.size(0), weights.size(4)
    table = shapes.integers(2).to(INT32).reshape(levels, 1, 1, 1, 2)
    height, width = table.take(0, axis=4), table.take(1, axis=4)

    def by_point(x: Term, last: int) -> Term:
        """With the heads next to the channels, as they are in `value`."""
        return x.reshape(batch, queries, heads, levels, points, last).transpose(0, 1, 3, 4, 2, 5)

    def along(axis: int, size: Term) -> Term:
        place = by_point(places, 2).slice(5, axis, axis + 1) * size - 0.5
        return place + by_point(moves, 2).slice(5, axis, axis + 1) if moves else place

    def read(position: Term) -> Term:
        rows = (position + starts.reshape(levels, 1, 1, 1)).expand(batch, queries, levels, points, heads, channels)
        found = value("GatherElements", rows.reshape(batch, queries * levels * points, heads, channels), axis=1)
        return found.reshape(batch, queries, levels, points, heads, channels)

    samples = bilinear(read, along(1, height), along(0, width), height, width)
    return (samples * by_point(weights, 1)).reduce("Sum", 2, 3, keeps=False).to(value.dtype)


def nvidia_attention(
    value: Term,
    shapes: Term,
    starts: Term,
    places: Term,
    weights: Term,
    *,
    plugin_version: Version = "1",
    plugin_namespace: Literal[""] = "",
) -> Term:
    return _attended(value, shapes, starts.integers(1), places.floats(6).wide(), weights.floats(5))


def mmdeploy_attention(
    value: Term, shapes: Term, starts: Term, places: Term, weights: Term, *, im2col_step: Integer = 64
) -> Term:
    """`im2col_step` only says how many images share a launch."""
    result = nvidia_attention(value, shapes, starts, places, weights)
    return result.reshape(value.size(0), places.size(1), value.size(2) * value.size(3))


def bevformer_attention(value: Term, shapes: Term, references: Term, offsets: Term, logits: Term) -> Term:
    """A query has several reference points, and its points take turns among them."""
    batch, queries, heads, numbers = offsets.floats(4).sizes()
    levels, anchors = shapes.size(0), references.floats(4).size(3) / 2
    points = numbers / (levels * 2)
    places = references.wide().reshape(batch, queries, 1, 1, 1, anchors, 2)
    places = places.expand(batch, queries, heads, levels, points / anchors, anchors, 2)
    weights = logits.floats().wide().reshape(batch, queries, heads, levels * points)("Softmax", axis=3)
    areas = shapes.integers(2).take(0, axis=1) * shapes.integers(2).take(1, axis=1)
    starts = areas("CumSum", areas.like(0), exclusive=1)
    return _attended(
        value, shapes, starts, places, weights.reshape(batch, queries, heads, levels, points), moves=offsets
    )


def _modulated_conv(
    x: Term,
    offsets: Term,
    mask: Term | None,
    weights: Term,
    bias: Term | None = None,
    *,
    stride: Pair = (1, 1),
    padding: Padding = (0, 0),
    dilation: Pair = (1, 1),
    groups: Count = 1,
    deform_groups: Count = 1,
) -> Term:
    """Four paddings are the height's twice and then the width's."""
    if len(padding) == 4 and (padding[0] != padding[1] or padding[2] != padding[3]):
        raise Error(f"its padding is {padding}, and must be the same on both sides of an axis")
    pads = padding[0], padding[-1]
    x, weights, offsets, mask = x.floats(4), weights.floats(4), offsets.floats(4), mask and mask.floats(4)
    if x.write.opset >= _FIRST_DEFORM_CONV:
        result = x(
            "DeformConv",
            weights,
            offsets,
            None,
            mask,
            strides=stride,
            pads=pads * 2,
            dilations=dilation,
            group=groups,
            offset_group=deform_groups,
        )
    else:
        result = _sampled_product(x, weights, offsets, mask, stride, pads, dilation, groups, deform_groups)
    return result + bias.floats(1).reshape(weights.size(0), 1, 1) if bias else result


def _sampled_product(
    x: Term,
    weights: Term,
    offsets: Term,
    mask: Term | None,
    strides: Pair,
    pads: Pair,
    dilations: Pair,
    group: int,
    offset_group: int,
) -> Term:
    """DeformConv, for the fallback at an opset that lacks it."""
    batch, channels, height, width = x.sizes()
    filters, _, kernel_height, kernel_width = weights.sizes()
    rows, columns = (
        (size + 2 * pad - (taps - 1) * spacing - 1) / step + 1
        for size, taps, pad, spacing, step in zip(
            (height, width), (kernel_height, kernel_width), pads, dilations, strides, strict=True
        )
    )
    taps, each_group = kernel_height * kernel_width, channels / offset_group
    grid = batch, offset_group, 1, kernel_height, kernel_width
    moves = offsets.wide().reshape(*grid, 2, rows, columns)
    y = (x.count_to(kernel_height) * dilations[0]).unsqueeze(1, 2, 3) + (x.count_to(rows) * strides[0]).unsqueeze(1)
    z = (x.count_to(kernel_width) * dilations[1]).unsqueeze(1, 2) + x.count_to(columns) * strides[1]
    planes = x.reshape(batch, offset_group, each_group, height * width)

    def read(position: Term) -> Term:
        full = batch, offset_group, each_group, kernel_height, kernel_width, rows, columns
        flat = position.expand(*full).reshape(batch, offset_group, each_group, taps * rows * columns)
        return planes("GatherElements", flat, axis=3).reshape(*full)

    y, z = moves.take(0, axis=5) + (y - pads[0]), moves.take(1, axis=5) + (z - pads[1])
    samples = bilinear(read, y, z, height.to(INT32), width.to(INT32))
    samples = samples * mask.reshape(*grid, rows, columns) if mask else samples
    depth = channels / group * taps
    matrix = samples.to(x.dtype).reshape(batch, group, depth, rows * columns)
    return weights.reshape(group, filters / group, depth)("MatMul", matrix).reshape(batch, filters, rows, columns)


def _plain_conv(
    x: Term,
    offsets: Term,
    weights: Term,
    *,
    stride: Pair = (1, 1),
    padding: Padding = (0, 0),
    dilation: Pair = (1, 1),
    groups: Count = 1,
    deform_groups: Count = 1,
) -> Term:
    return _modulated_conv(
        x,
        offsets,
        None,
        weights,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        deform_groups=deform_groups,
    )


def _nvidia_conv(
    x: Term,
    offsets: Term,
    mask: Term,
    weights: Term,
    bias: Term | None = None,
    *,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    group: Count,
    deformable_group: Count,
    plugin_version: Version = "1",
    plugin_namespace: Literal[""] = "",
) -> Term:
    return _modulated_conv(
        x,
        offsets,
        mask,
        weights,
        bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=group,
        deform_groups=deformable_group,
    )


IMPORTS: dict[str, Import] = {
    "ModulatedDeformConv2d": _nvidia_conv,
    "MultiscaleDeformableAttnPlugin_TRT": nvidia_attention,
    "MultiScaleDeformableAttnTRT": bevformer_attention,
    "MultiScaleDeformableAttnTRT2": bevformer_attention,
    "mmcv::MMCVModulatedDeformConv2d": _modulated_conv,
    "mmdeploy::MMCVDeformConv2d": _plain_conv,
    "mmdeploy::MMCVModulatedDeformConv2d": _modulated_conv,
    "mmdeploy::MMCVMultiScaleDeformableAttention": mmdeploy_attention,
}

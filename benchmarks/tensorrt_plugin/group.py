from ..harness.group import Group
from ..harness.tables import Table, figure

ONE_HOT, SOFTMAX = "one_hot", "add_softmax"

GROUP = Group(
    __package__,
    "TensorRT plugin",
    "Measures the host time of the plugin's enqueue in the tests' stand-in for TensorRT, beside a bare launch.",
    {
        "times": Table(
            "Host time for a call",
            {ONE_HOT: "OneHot, int64 [1, 314721]", SOFTMAX: "Add and Softmax, [128, 1024], both axes dynamic"},
            [
                figure("Kernels", "launches", ".0f"),
                figure("Bare launch of an empty kernel", "bare_launch", ".1f"),
                figure("`enqueue`", "enqueue", ".1f"),
                figure("With `onShapeChange`", "with_shape_change", ".1f"),
            ],
        )
    },
)

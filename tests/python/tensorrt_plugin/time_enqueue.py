"""Host time of the plugin's enqueue against a bare launch of an empty kernel. Needs a GPU and `make build`.

.venv/bin/python -m tests.python.tensorrt_plugin.time_enqueue
"""

import tempfile
from pathlib import Path

import numpy as np

from opgraft import _core
from tests.support.plugin_driver import graft, graft_engine, one_hot_engine, profile

SOFTMAX = "(float[n, d] x, float[d] b) => (float[n, d] y) { s = Add(x, b) y = Softmax(s) }"


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sizes = profile([[1, 1], [1]], [[255, 2047], [2047]])
        engines = {
            "OneHot [1, 314721]": one_hot_engine(folder / "a", "cuda"),
            "Add, Softmax [128, 1024]": graft_engine(folder / "b", graft(SOFTMAX, "cuda"), "cuda", ["f4"] * 2, sizes),
        }
        print(f"{_core.gpus()[0].name}: median microseconds of host time for a call")
        print(f"{'':26}{'kernels':>8}{'bare launch':>13}{'enqueue':>9}{'after a shape change':>22}")
        for title, engine in engines.items():
            times = engine.drive("time")
            bare, plain, changed = np.round([times[key] for key in ("bare_launch", "enqueue", "with_shape_change")], 2)
            print(f"{title:26}{times['launches']:8}{bare:13}{plain:9}{changed:22}")


if __name__ == "__main__":
    main()

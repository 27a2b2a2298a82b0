"""The lidar example, and the manual's."""

import lzma
import re
import runpy
import sys
from functools import partial

import numpy as np
import pytest

import opgraft
from benchmarks import lidar
from examples.lidar import scans
from opgraft import _core
from tests.support.paths import ROOT


@pytest.mark.parametrize("flags", [["--cpu"], pytest.param([], marks=pytest.mark.gpu)])
def test_the_example_draws_a_scan(flags, tmp_path, monkeypatch, capsys):
    images = pytest.importorskip("matplotlib.image")
    if flags:  # a small file, for the CPU's sake
        (path := tmp_path / "scan.f16x4.bin.xz").write_bytes(
            lzma.compress(scans.make_up_scan(4, 100).astype("f2").tobytes())
        )
        flags = [*flags, str(path)]
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples" / "lidar")
    monkeypatch.setattr(sys, "argv", ["main.py", *flags])
    runpy.run_path(str(ROOT / "examples" / "lidar" / "main.py"), run_name="__main__")
    assert f"in {'CPU' if flags else 'CUDA'}ExecutionProvider" in capsys.readouterr().out
    image = images.imread("bev.png")[..., :3]
    assert (np.ptp(image[:, image.shape[1] // 2 :], axis=-1) > 0.1).sum() > 1000, "the map has no colour"


def test_voxels_average_their_first_points():
    grid = scans.Grid((0, 0, 0), (4, 2, 2), (1, 1, 1), points_per_voxel=2)
    points = np.array(
        [[3.5, 0, 1, 1], [0, 0, 0, 2], [3, 0.5, 1, 3], [3, 0, 1, 9], [4, 0, 0, 9], [np.nan, 0, 0, 9]], "f4"
    )
    features, coordinates = scans.voxelise(points, grid)
    assert coordinates.tolist() == [[0, 1, 0, 3], [0, 0, 0, 0]]
    assert features.tolist() == [[3.25, 0.25, 1, 2], [0, 0, 0, 2]]


@pytest.mark.parametrize(("scan", "voxels"), [("kitti", 13_092), ("nuscenes", 105_086)])
def test_the_real_scans_have_their_known_voxel_counts(scan, voxels):
    if (path := lidar.scan_path(scan)) is None:
        pytest.skip("needs the lidar scans")
    assert len(scans.voxelise(scans.read_scan(path), lidar.SCANS[scan][1])[1]) == voxels


@pytest.mark.parametrize("number", [0, 1])
def test_the_manual(number, tmp_path, monkeypatch):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "sparse-convolution.md").read_text(), re.DOTALL)[number]
    if "spconv" in code:
        pytest.importorskip("spconv.pytorch")
    if not _core.gpus():  # nothing here would run the GPU code
        for name in ("build", "export"):
            monkeypatch.setattr(opgraft, name, partial(getattr(opgraft, name), arch=[]))
    monkeypatch.chdir(tmp_path)
    exec(code, {})

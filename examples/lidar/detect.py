"""Takes lidar scans from points to rotated boxes with PointPillars, which replays as one CUDA graph.

    python examples/lidar/detect.py [SCAN ...]

The weights are random, so the boxes lie where the scan has points rather than where it has cars.
"""

import argparse
import sys
import time
from pathlib import Path

import networks
import numpy as np
import onnxruntime
import scans

import opgraft

MOST_POINTS = 300_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scans", nargs="*", type=Path, help=".bin, .bin.xz or .npy files. By default some are made up")
    paths = parser.parse_args().scans
    try:
        clouds = [*map(scans.read_scan, paths)] or [scans.make_up_scan(seed=seed) for seed in range(3)]
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if any(len(cloud) > MOST_POINTS or cloud.shape[1] < 4 for cloud in clouds):
        parser.error(f"A scan may have {MOST_POINTS:,} points, each with x, y, z and reflectance.")

    grafted = opgraft.build(networks.point_pillars(MOST_POINTS))
    try:
        session = opgraft.session(grafted, [("CUDAExecutionProvider", {"enable_cuda_graph": 1})])
    except opgraft.Error as error:
        sys.exit(str(error))

    # A CUDA graph needs fixed sizes and addresses, so each scan is padded and copied to the same place.
    padded = np.zeros((1, MOST_POINTS, 4), np.float32)
    points, count, boxes, classes = (
        onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda")
        for array in (padded, np.zeros(1, "i4"), np.zeros((1, 100, 6), "f4"), np.zeros((1, 100), "i4"))
    )
    binding = session.io_binding()
    binding.bind_ortvalue_input("points", points)
    binding.bind_ortvalue_input("count", count)
    binding.bind_ortvalue_output("boxes", boxes)
    binding.bind_ortvalue_output("classes", classes)
    session.run_with_iobinding(binding)  # captures the graph

    for cloud in clouds:
        padded[0, : len(cloud)] = cloud[:, :4]
        points.update_inplace(padded)
        count.update_inplace(np.array([len(cloud)], np.int32))
        binding.synchronize_inputs()
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        milliseconds = (time.perf_counter() - start) * 1000
        found = boxes.numpy()[classes.numpy() >= 0]
        print(f"{len(cloud):,} points give {len(found)} boxes in {milliseconds:.2f} ms.")
        for x, y, length, width, angle, score in found[:3]:
            print(f"  {length:.1f} x {width:.1f} m at ({x:.1f}, {y:.1f}), turned by {angle:.2f}, score {score:.2f}")


if __name__ == "__main__":
    main()

"""Takes a lidar scan through CenterPoint's sparse backbone, and draws the bird's-eye feature map.

    python examples/lidar/main.py [SCAN] [--output bev.png]

The weights are random, so the map shows where the network looks rather than what it has learnt.
"""

import argparse
import sys
import time
from pathlib import Path

import networks
import numpy as np
import scans

import opgraft

try:
    from matplotlib.figure import Figure
except ImportError:
    sys.exit("Drawing needs matplotlib. Install it with `pip install 'opgraft[chart]'`.")


def colours(bev: scans.Array) -> scans.Array:
    """An image whose red, green and blue are the ranks of the features' three principal components."""
    occupied = bev.any(axis=0)
    image = np.zeros((*occupied.shape, 3))
    if occupied.any():
        cells = bev[:, occupied].T.astype(np.float32)
        cells /= np.linalg.norm(cells, axis=1, keepdims=True)
        cells -= cells.mean(axis=0)
        components = cells @ np.linalg.eigh(cells.T @ cells)[1][:, -3:]
        image[occupied] = 0.15 + 0.85 * components.argsort(axis=0).argsort(axis=0) / len(cells)
    return image


def draw(points: scans.Array, bev: scans.Array, grid: scans.Grid, path: Path) -> None:
    figure = Figure(figsize=(12, 6), layout="constrained")
    scan, features = figure.subplots(1, 2, sharex=True, sharey=True)
    scan.scatter(points[:, 0], points[:, 1], s=0.3, c=points[:, 2], vmin=grid.low[2], vmax=grid.high[2], linewidths=0)
    scan.set(title=f"{len(points):,} points, coloured by height", xlabel="x (m)", ylabel="y (m)")
    scan.set(aspect="equal", facecolor="black")
    extent = (grid.low[0], grid.high[0], grid.low[1], grid.high[1])
    features.imshow(colours(bev), origin="lower", extent=extent)
    features.set(title=f"{len(bev)} features in each cell", xlabel="x (m)", xlim=extent[:2], ylim=extent[2:])
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scan", nargs="?", type=Path, help="a .bin, .bin.xz or .npy file. By default one is made up")
    parser.add_argument("--output", "-o", type=Path, default=Path("bev.png"))
    parser.add_argument("--cpu", action="store_true", help="compile no kernels, and run the graft's fallback")
    arguments = parser.parse_args()
    try:
        points = scans.read_scan(arguments.scan) if arguments.scan else scans.make_up_scan()
    except (OSError, ValueError) as error:
        parser.error(str(error))

    grid = scans.NUSCENES if (points[:, 0] < 0).any() else scans.KITTI  # which has only the view ahead
    features, coordinates = scans.voxelise(points, grid)
    feeds = {"features": features.astype(np.float16), "coordinates": coordinates}

    model = networks.voxel_res_backbone(grid.spatial_shape, channels=points.shape[1])
    grafted = opgraft.build(model, arch=[] if arguments.cpu else None)
    session = opgraft.session(grafted, ["CPUExecutionProvider"] if arguments.cpu else None)
    provider = session.get_providers()[0]
    for _ in range(3 if provider == "CUDAExecutionProvider" else 1):  # a GPU's first calls also allocate
        start = time.perf_counter()
        [bev] = session.run(None, feeds)
    milliseconds = (time.perf_counter() - start) * 1000

    draw(points, bev[0], grid, arguments.output)
    print(f"{len(points):,} points make {len(coordinates):,} voxels, and a map of {list(bev.shape)}.")
    print(f"That took {milliseconds:,.1f} ms in {provider}, copies included. Wrote {arguments.output}.")


if __name__ == "__main__":
    main()

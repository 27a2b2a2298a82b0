"""Lidar scans: reading one, making one up, and turning its points into voxels."""

import lzma
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Grid:
    """Metres along x, y and z."""

    low: tuple[float, float, float]
    high: tuple[float, float, float]
    voxel: tuple[float, float, float]
    points_per_voxel: int
    spare_layers: int = 0
    """Detectors add one empty layer on top, which makes their strides come out even."""

    @property
    def cells(self) -> list[int]:
        return [round((high - low) / size) for low, high, size in zip(self.low, self.high, self.voxel, strict=True)]

    @property
    def spatial_shape(self) -> list[int]:
        x, y, z = self.cells
        return [z + self.spare_layers, y, x]


NUSCENES = Grid((-54, -54, -5), (54, 54, 3), (0.075, 0.075, 0.2), 10, spare_layers=1)
KITTI = Grid((0, -40, -3), (70.4, 40, 1), (0.05, 0.05, 0.1), 5, spare_layers=1)
SEGMENTATION = Grid((-100, -100, -20), (100, 100, 20), (0.05, 0.05, 0.05), 1)


def read_scan(path: Path) -> Array:
    """Rows of x, y, z and further features, from a .npy file or a headerless .bin or .bin.xz.

    A name such as scan.f16x5.bin gives the type and the columns. Otherwise they are float32, in five columns for
    nuScenes' .pcd.bin, and in four as in KITTI for the rest.
    """
    if path.suffix == ".npy":
        if (points := np.asarray(np.load(path), np.float32)).ndim != 2 or points.shape[1] < 3:
            raise ValueError(f"{path} holds an array of {list(points.shape)}, not rows that start with x, y and z.")
        return points
    try:
        data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
    except lzma.LZMAError as error:
        raise ValueError(f"{path} is not a whole xz file.") from error
    named = re.search(r"\.f(16|32|64)x([3-9]|[1-9]\d+)\.", path.name)
    bits, columns = map(int, named.groups()) if named else (32, 5 if ".pcd." in path.name else 4)
    if len(data) % (bits // 8 * columns):
        raise ValueError(f"{path} is not rows of {columns} float{bits}. Put its format in its name, as scan.f32x5.bin.")
    return np.frombuffer(data, f"<f{bits // 8}").reshape(-1, columns).astype(np.float32)


def make_up_scan(beams: int = 32, steps: int = 1024, seed: int = 0) -> Array:
    """x, y, z and reflectance, as a spinning lidar on a car's roof sees a crossroads."""
    random = np.random.default_rng(seed)
    turn, tilt = np.meshgrid(np.linspace(0, 2 * np.pi, steps, endpoint=False), np.radians(np.linspace(-20, 4, beams)))
    rays = np.stack([np.cos(tilt) * np.cos(turn), np.cos(tilt) * np.sin(turn), np.sin(tilt)], axis=-1).reshape(-1, 3)

    ground = -1.8
    boxes = [((0.0, 0.0, ground - 1), (200.0, 200.0, 1.0))]  # centres and half sizes
    boxes += [((x, y, 0), (18, 16, 10)) for x in (-32, 36) for y in (-28, 28)]
    for x in np.arange(-45.0, 50, 7):
        lane = float(random.choice([-8, -4, 4, 8]))
        boxes.append(((x + random.uniform(-1, 1), lane, ground + 0.75), (2.2, 0.9, 0.75)))

    distance, reflectance = np.full(len(rays), np.inf), np.zeros(len(rays))
    for centre, half in boxes:
        with np.errstate(divide="ignore"):
            one, other = np.subtract(centre, half) / rays, np.add(centre, half) / rays
        enters, leaves = np.minimum(one, other).max(axis=1), np.maximum(one, other).min(axis=1)
        hit = (enters > 0) & (enters < np.minimum(leaves, distance))
        distance[hit], reflectance[hit] = enters[hit], random.uniform(0.1, 0.9)
    seen = distance < 80
    points = rays[seen] * (distance[seen] + random.normal(0, 0.02, seen.sum()))[:, None]
    return np.column_stack([points, reflectance[seen]]).astype(np.float32)


def voxelise(points: Array, grid: Grid) -> tuple[Array, Array]:
    """The mean of each voxel's first points, and its batch index, z, y and x. Voxels come in the order of the scan."""
    cells = np.floor((points[:, :3] - np.array(grid.low, np.float32)) / np.array(grid.voxel, np.float32))
    inside = ((cells >= 0) & (cells < grid.cells)).all(axis=1)
    points, sites = points[inside], cells[inside, ::-1].astype(np.int32)

    keys = np.ravel_multi_index(tuple(sites.T), grid.spatial_shape)
    order = np.argsort(keys, kind="stable")
    _, starts, voxel, counts = np.unique(keys[order], return_index=True, return_inverse=True, return_counts=True)
    kept = np.arange(len(order)) - starts[voxel] < grid.points_per_voxel
    sums = np.zeros((len(starts), points.shape[1]))
    np.add.at(sums, voxel[kept], points[order[kept]])
    means = sums / np.minimum(counts, grid.points_per_voxel)[:, None]

    as_scanned = np.argsort(order[starts])
    return means[as_scanned].astype(np.float32), np.pad(sites[order[starts][as_scanned]], [(0, 0), (1, 0)])

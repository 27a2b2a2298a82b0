"""Finds what compiling needs on this machine: NVRTC, a C++ compiler for the emulator, and the cache."""

import importlib.util
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _core
from ._core import Error
from ._messages import warn

Architectures = str | int | Iterable[str | int] | None

# The other common GPUs run the cubins of sm_80 or the PTX of sm_90, which have the same plans as their own would.
_PORTABLE_ARCHITECTURES = [75, 80, 90]
_COMMON_ARCHITECTURES = {75, 80, 86, 89, 90, 100, 120}
_TEGRA = {87, 101, 110}
_SHARED_KIB = {70: 96, 75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 120: 99, 121: 99}
_NVRTC_WHEEL_FOLDERS = {13: "cu13/lib", 12: "cuda_nvrtc/lib"}


@dataclass(frozen=True)
class Nvrtc:
    library: str
    version: tuple[int, int]
    architectures: list[int]


def cache_folder() -> Path:
    if chosen := os.environ.get("OPGRAFT_CACHE"):
        folder = Path(chosen).absolute()
    else:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "opgraft"
    try:
        str(folder).encode()
    except UnicodeError:
        raise Error(f"The cache folder {os.fsencode(folder)!r} is not UTF-8. Set OPGRAFT_CACHE to another.") from None
    return folder


def find_cxx() -> str:
    if chosen := os.environ.get("CXX"):
        if found := shutil.which(chosen):
            return found
        raise Error(f"The emulator needs a C++ compiler, and CXX={chosen!r} is not a program. Correct it or unset it.")
    if found := shutil.which("g++") or shutil.which("c++"):
        return found
    raise Error("The emulator needs a C++ compiler, and none was found. Install g++, or name one in CXX.")


def architecture_names(architectures: Iterable[int]) -> list[str]:
    return [f"sm_{architecture}" for architecture in architectures]


def served_gpus(descriptions: Iterable[dict[str, Any]]) -> str:
    """Which of the common GPUs, and of those built for, can run every one of these Programs, and from what code."""
    programs = [each for each in descriptions if _images(each)]  # one that only calls libraries needs no code
    built = {image["architecture"] for each in programs for image in _images(each)}
    ways: dict[str, list[int]] = {}
    for gpu in sorted(_COMMON_ARCHITECTURES | built) if built else []:
        drivers = [_driver_for_ptx(_images(each), gpu) for each in programs]
        if None not in drivers and all(_shared_bytes(each, gpu) <= most_shared_bytes(gpu) for each in programs):
            driver = max(filter(None, drivers), default=0)
            through_ptx = f"through PTX, with a driver for CUDA {driver // 1000}.{driver % 1000 // 10} or later"
            ways.setdefault(through_ptx if driver else "as cubins", []).append(gpu)
    return "; ".join(f"{', '.join(architecture_names(gpus))} {way}" for way, gpus in ways.items())


def most_shared_bytes(architecture: int) -> int:
    """For one block. An architecture that is not listed is left for the driver to refuse."""
    return _SHARED_KIB.get(architecture, 1 << 20) * 1024


def _images(description: dict[str, Any]) -> list[dict[str, Any]]:
    return [image for module in description["modules"] for image in module["images"]]


def _shared_bytes(description: dict[str, Any], gpu: int) -> int:
    """The most that a launch asks for, in the newest code that the GPU can run."""
    needs: list[tuple[int, int]] = [
        (image["architecture"], step["shared_bytes"])
        for plan in description["plans"]
        for step in plan["steps"]
        if "shared_bytes" in step
        for image in description["modules"][step["module"]]["images"]
        if _driver_for_ptx([image], gpu) is not None
    ]
    return max(needs, default=(0, 0))[1]


def _driver_for_ptx(images: list[dict[str, Any]], gpu: int) -> int | None:
    """0 if the GPU can run a cubin, and None if it can run nothing. The rules are those of image_choice.cpp."""
    drivers = []
    for image in images:
        built = image["architecture"]
        if built == gpu or (built < gpu and not image["specific"]):
            if image["kind"] == "ptx":
                drivers.append(image["min_driver"])
            elif built == gpu or (built // 10 == gpu // 10 and built not in _TEGRA):
                return 0
    return min(drivers, default=None)


def choose_architectures(arch: Architectures) -> list[int]:
    if arch is None:
        return _local_architectures() if _core.gpus() else _PORTABLE_ARCHITECTURES
    chosen = set()
    for item in [arch] if isinstance(arch, str | int) else arch:
        for name in str(item).split(","):
            match = re.fullmatch(r"(?:sm_?)?([0-9]{2,3})", name.strip())
            if not match:
                raise _unknown_architecture(repr(name), find_nvrtc())
            chosen.add(int(match[1]))
    return sorted(chosen)


def find_nvrtc(architectures: Sequence[int] = ()) -> Nvrtc:
    """The NVRTC that knows these architectures and best suits the local driver."""
    driver = _core.driver_version()
    newest_runnable = (driver // 1000, driver % 1000 // 10) if driver else None
    found, able = [], []
    for nvrtc in _installed_nvrtcs():
        found.append(nvrtc)
        if set(architectures) <= set(nvrtc.architectures):
            if newest_runnable is None or nvrtc.version <= newest_runnable:
                return nvrtc
            able.append(nvrtc)
    if able:
        # A driver still runs the machine code, though not the PTX, of a later minor version.
        return min(able, key=lambda nvrtc: nvrtc.version)
    if found:
        unknown = [each for each in architectures if each not in found[0].architectures]
        raise _unknown_architecture(", ".join(architecture_names(unknown)), found[0])
    raise Error(
        "NVRTC, which compiles the kernels, was not found. Install it with `pip install nvidia-cuda-nvrtc`, "
        "or set OPGRAFT_NVRTC to the path of libnvrtc.so."
    )


def has_cuda_12_driver() -> bool:
    return _driver_major() == 12


def driver_problem(nvrtc: Nvrtc) -> str | None:
    """Why the local driver cannot run what this NVRTC compiles."""
    driver = _driver_major()
    if driver is None or nvrtc.version[0] <= driver:
        return None
    remedy = "Update the NVIDIA driver"
    if has_cuda_12_driver():
        remedy += ", or install NVRTC 12 with `pip install 'opgraft[cuda12]'`"
    return f"This driver is for CUDA {driver}, and cannot run what NVRTC {nvrtc.version[0]} compiles. {remedy}."


def header_folders(nvrtc: Nvrtc) -> list[Path]:
    """Those beside this NVRTC, and then a toolkit's of the same major version: PyTorch installs only some wheels."""
    home = Path(nvrtc.library).parent.parent
    wheels = [home.parent / name for name in ("cuda_runtime", "cuda_nvcc", "cuda_cccl")]  # as CUDA 12 lays them out
    toolkits = [toolkit for toolkit in map(Path, _toolkits()) if _major_of_headers(toolkit) == nvrtc.version[0]]
    folders = [each / part for each in [home, *wheels, *toolkits[:1]] for part in ("include", "include/cccl")]
    return [folder for folder in dict.fromkeys(folders) if folder.is_absolute() and folder.is_dir()]


def install_headers(nvrtc: Nvrtc) -> str:
    packages = "'opgraft[cuda12]'" if nvrtc.version[0] == 12 else "nvidia-cuda-runtime nvidia-cuda-crt nvidia-cuda-cccl"
    return f"Install CUDA's headers with `pip install {packages}`."


def _driver_major() -> int | None:
    driver = _core.driver_version()
    return driver // 1000 if driver else None


def _local_architectures() -> list[int]:
    """A GPU that is newer than every NVRTC of its driver gets the newest code that there is, and runs its PTX."""
    installed = list(_installed_nvrtcs())
    usable = [nvrtc for nvrtc in installed if not driver_problem(nvrtc)] or installed
    known = {architecture for nvrtc in usable for architecture in nvrtc.architectures}
    local = {gpu.architecture for gpu in _core.gpus()}
    chosen = sorted({max((each for each in known if each <= gpu), default=gpu) for gpu in local})
    if problem := driver_problem(find_nvrtc(chosen)):
        warn(problem)
    return chosen


def _major_of_headers(toolkit: Path) -> int | None:
    try:
        version = re.search(rb"#define CUDART_VERSION +(\d+)", (toolkit / "include/cuda_runtime_api.h").read_bytes())
    except OSError:
        return None
    return int(version[1]) // 1000 if version else None


def _toolkits() -> list[str]:
    nvcc = shutil.which("nvcc")
    of_nvcc = str(Path(nvcc).resolve().parent.parent) if nvcc else None
    return list(filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda", of_nvcc)))


def _unknown_architecture(name: str, nvrtc: Nvrtc) -> Error:
    major, minor = nvrtc.version
    choices = ", ".join(architecture_names(nvrtc.architectures))
    return Error(f"Unknown architecture {name}. With NVRTC {major}.{minor} the choices are {choices}.")


def _open_nvrtc(library: str) -> Nvrtc:
    return Nvrtc(library, _core.nvrtc_version(library), _core.nvrtc_architectures(library))


def _installed_nvrtcs() -> Iterator[Nvrtc]:
    if chosen := os.environ.get("OPGRAFT_NVRTC"):
        try:
            yield _open_nvrtc(chosen)
        except Error as error:
            raise Error(f"OPGRAFT_NVRTC={chosen!r} is not a usable NVRTC library: {error}") from error
        return
    for library in _nvrtc_candidates():
        try:
            yield _open_nvrtc(library)
        except Error:
            continue


def _nvrtc_candidates() -> Iterator[str]:
    """NVIDIA's wheels, then toolkits, then whatever the system's loader finds.

    cuda-pathfinder cannot be asked for a version. It gives whichever NVRTC the process has loaded, such as PyTorch's,
    or else the newest, so a CUDA 12 driver would never get its own. Its headers need not be that NVRTC's either.
    """
    wheels = importlib.util.find_spec("nvidia")
    roots = list(wheels.submodule_search_locations or []) if wheels else []
    toolkits = _toolkits()
    names = {major: f"libnvrtc.so.{major}" for major in _NVRTC_WHEEL_FOLDERS}
    paths = [Path(root, folder, names[major]) for major, folder in _NVRTC_WHEEL_FOLDERS.items() for root in roots]
    paths += [Path(toolkit, lib, name) for toolkit in toolkits for lib in ("lib64", "lib") for name in names.values()]
    yield from (str(path) for path in paths if path.is_file())
    yield from names.values()

"""Prints what opgraft says of the gallery's operators: python show.py [--library libgallery.so] [OPERATOR...]"""

import argparse
import runpy
from pathlib import Path

import onnx

import opgraft

KERNELS = runpy.run_path(str(Path(__file__).with_name("kernels.py")))["KERNELS"]
DECLARED = list(dict.fromkeys(kernel.op_type for kernel in KERNELS.values()))


def model_of(domain, name):
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 18, "{domain}" : 1]> '
        f"model (float[n] x) => (float[n] y) {{ [op] y = {domain}.{name}(x) }}"
    )


def verdict(domain, name, library=None, device=None, arch=None, **options):
    """One line. A fault that the build finds is an error, and never reaches `verify`."""
    try:
        model = model_of(domain, name)
        if library is None:
            model = opgraft.build(model, kernels=KERNELS[f"{domain}::{name}"], arch=arch)
        return opgraft.verify(model, device, library=library, huge=True, **options).verdict()
    except opgraft.Error as error:
        return f"error: {error}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=DECLARED, metavar="OPERATOR")
    parser.add_argument("--library", help="operators.cpp, built")
    arguments = parser.parse_args()
    for name in arguments.names:
        for domain in ("gallery", "repaired"):
            print(f"{domain}::{name}\n  {verdict(domain, name, arguments.library)}")

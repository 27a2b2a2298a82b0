"""Runs in Python for Windows: in_python.py LIBRARY MODEL INPUTS.npz OUTPUTS.npz. Prints what happened, as JSON.

Three sessions in turn each load the library, run on threads that then end, and let ONNX Runtime close the library.
"""

import ctypes
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime

library, model, inputs, outputs = sys.argv[1:]
feeds = dict(np.load(inputs))
module_handle = ctypes.windll.kernel32.GetModuleHandleW
module_handle.restype = ctypes.c_void_p


def use_a_session():
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(library)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: session.run(None, feeds)[0], range(8)))
    return results, ctypes.CDLL(library, handle=module_handle(library)).opgraft_launch_count()


report = {"version": onnxruntime.__version__}
try:
    results, counts = zip(*(use_a_session() for _ in range(3)), strict=True)
    np.savez(outputs, *results)
    report |= {"launches": counts, "is_loaded": module_handle(library) is not None}
except Exception as error:
    report |= {"error": str(error)}
print(json.dumps(report))

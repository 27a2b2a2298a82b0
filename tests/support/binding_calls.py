"""Makes the calls of ONNX Runtime's C API that its Java or C# binding makes for the lines of docs/deploying.md.

Usage: binding_calls.py java|csharp cuda|cpu ONNXRUNTIME LIBRARY MODEL. It imports neither opgraft nor onnxruntime,
so that nothing else holds our library open. Prints the results and the launches of two sessions, as JSON.
"""

import _ctypes
import ctypes
import json
import sys
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_float, c_int64, c_size_t, c_void_p

# Positions in OrtApi, which no release changes.
FUNCTIONS = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "CreateSession": 7,
    "Run": 9,
    "CreateSessionOptions": 10,
    "RegisterCustomOpsLibrary": 29,
    "CreateTensorWithDataAsOrtValue": 49,
    "GetTensorMutableData": 51,
    "CreateCpuMemoryInfo": 69,
    "ReleaseSession": 95,
    "ReleaseValue": 96,
    "ReleaseSessionOptions": 100,
    "RegisterCustomOpsLibrary_V2": 228,
}
API_VERSION, WARNINGS, FLOAT = 18, 2, 1

language, provider, host_path, library, model = sys.argv[1:]
host = ctypes.CDLL(host_path)
host.OrtGetApiBase.restype = POINTER(CFUNCTYPE(POINTER(c_void_p), ctypes.c_uint32))
host.OrtSessionOptionsAppendExecutionProvider_CUDA.restype = c_void_p
api = host.OrtGetApiBase()[0](API_VERSION)


def function(name, result=c_void_p):
    return CFUNCTYPE(result)(api[FUNCTIONS[name]])


def check(status):
    if status:
        sys.exit(function("GetErrorMessage", c_char_p)(c_void_p(status)).decode())


def create(name, *arguments):
    check(function(name)(*arguments, byref(made := c_void_p())))
    return made


def launch_count():
    ours = ctypes.CDLL(library)
    count = ours.opgraft_launch_count()
    _ctypes.dlclose(ours._handle)
    return count


def open_session(environment):
    """The options are closed at once, which is the earliest that a program can."""
    options = create("CreateSessionOptions")
    if provider == "cuda":
        check(host.OrtSessionOptionsAppendExecutionProvider_CUDA(options, 0))
    if language == "java":
        handle = create("RegisterCustomOpsLibrary", options, library.encode())
    else:
        check(function("RegisterCustomOpsLibrary_V2")(options, library.encode()))
    session = create("CreateSession", environment, model.encode(), options)
    if language == "java":
        _ctypes.dlclose(handle.value)
    function("ReleaseSessionOptions", None)(options)
    return session


def run_once(session):
    memory, data, shape = create("CreateCpuMemoryInfo", 0, 0), (c_float * 8)(*range(8)), (c_int64 * 2)(2, 4)
    x = create("CreateTensorWithDataAsOrtValue", memory, data, c_size_t(ctypes.sizeof(data)), shape, c_size_t(2), FLOAT)
    before, one = launch_count(), c_size_t(1)
    y = create("Run", session, None, byref(c_char_p(b"x")), byref(x), one, byref(c_char_p(b"y")), one)
    values = list((c_float * 8).from_address(create("GetTensorMutableData", y).value))
    for value in (x, y):
        function("ReleaseValue", None)(value)
    function("ReleaseSession", None)(session)
    return {"y": values, "launches": launch_count() - before}


environment = create("CreateEnv", WARNINGS, b"binding")
print(json.dumps([run_once(open_session(environment)) for _ in range(2)]))

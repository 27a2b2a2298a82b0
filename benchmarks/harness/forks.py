"""Starts processes that have PyTorch's compiler imported already, which would take each of them many seconds."""

import multiprocessing
import os
from multiprocessing.context import ForkServerContext


def forking_after(*modules: str) -> ForkServerContext:
    # Importing Inductor asks whether there is a GPU. Unless NVML answers, a fork can no longer use it.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([*modules, "torch._dynamo", "torch._inductor.compile_fx", "triton"])
    return context

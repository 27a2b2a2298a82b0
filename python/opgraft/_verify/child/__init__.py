"""The verifier's child process: everything that touches a kernel, its memory or its stream."""

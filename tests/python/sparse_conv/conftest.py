import sys
from pathlib import Path

# For the networks of examples/lidar, the scans of benchmarks/lidar.py, and the stand-in for TensorRT.
sys.path += [str(Path(__file__).parents[3]), str(Path(__file__).parents[1] / "tensorrt_plugin")]

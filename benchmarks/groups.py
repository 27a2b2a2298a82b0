"""Every group, in the order in which they run and are shown."""

from .converted.group import GROUP as CONVERTED
from .convolutional.group import GROUP as CONVOLUTIONAL
from .decode.group import GROUP as DECODE
from .detectors.group import GROUP as DETECTORS
from .float32.group import GROUP as FLOAT32
from .generated.group import GROUP as GENERATED
from .models.group import GROUP as MODELS
from .operators.group import GROUP as OPERATORS
from .recurrent.group import GROUP as RECURRENT
from .selecting.group import GROUP as SELECTING
from .sparse_attention.group import GROUP as SPARSE_ATTENTION
from .sparse_conv.group import GROUP as SPARSE_CONV
from .sparse_rows.group import GROUP as SPARSE_ROWS
from .tensorrt_plugin.group import GROUP as TENSORRT_PLUGIN
from .triton_launch.group import GROUP as TRITON_LAUNCH

GROUPS = (
    MODELS,
    CONVOLUTIONAL,
    FLOAT32,
    DECODE,
    CONVERTED,
    GENERATED,
    SPARSE_CONV,
    SPARSE_ROWS,
    RECURRENT,
    SPARSE_ATTENTION,
    SELECTING,
    DETECTORS,
    OPERATORS,
    TRITON_LAUNCH,
    TENSORRT_PLUGIN,
)

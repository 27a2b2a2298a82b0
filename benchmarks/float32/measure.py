from functools import partial

import torch

from ..models import measure as models

measure = partial(models.measure, dtype=torch.float32)

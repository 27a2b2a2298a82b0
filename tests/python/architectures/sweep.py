"""Every model for every architecture that the installed NVRTC offers: `make test-architectures`."""

import pytest
from plan_checks import check
from plan_models import CASES

from opgraft._toolchain import find_nvrtc

ARCHITECTURES = [architecture for architecture in find_nvrtc().architectures if architecture >= 75]


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids="sm_{}".format)
@pytest.mark.parametrize("name", CASES)
def test_every_plan_compiles_and_fits(name, architecture):
    check(CASES[name], architecture)

"""A fixture for tests that are the same on the CPU, on the simulated GPU and on a real one."""

import pytest

# On a real GPU, systems as small as these get the persistent kernel.
PERSISTENT = pytest.param("simulated persistent", marks=pytest.mark.slow)


@pytest.fixture(params=["cpu", "simulated", PERSISTENT, pytest.param("real", marks=pytest.mark.gpu)])
def device(request):
    if request.param.startswith("simulated"):
        request.getfixturevalue("simulated").attributes["COOPERATIVE_LAUNCH"] = int("persistent" in request.param)
    return "cpu" if request.param == "cpu" else "cuda"

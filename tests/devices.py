"""The values that the `where` fixture takes, and which cases are left to the slow tests."""

import pytest

# A GPU comes twice, because `auto` takes graphs only for larger systems than tests have.
GPUS = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "cuda in graphs")]
CPUS = ["cpu uncompiled", pytest.param("cpu", marks=pytest.mark.slow)]

# For tests of small systems that need many different kernels: on the CPU, only `-m slow` compiles them.
wide = pytest.mark.parametrize("where", [*CPUS, *GPUS], indirect=True)
wide_on_the_cpu = pytest.mark.parametrize("where", CPUS, indirect=True)
# For those whose point does not lie in the machine code.
never_compiled = pytest.mark.parametrize("where", [CPUS[0], *GPUS], indirect=True)


def slow_but_for(cases, *quick):
    """A case is a value, or a tuple with one for each argument."""
    return [
        pytest.param(*(case if isinstance(case, tuple) else [case]), marks=[] if case in quick else pytest.mark.slow)
        for case in cases
    ]

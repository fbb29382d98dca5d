"""Code that numba-cuda did not compile: linked CUDA source, PTX from a later release, and numba-cuda-mlir's kernels."""

import numpy as np
import pytest

import itersolve

pytest.importorskip("numba_cuda")
from cuda.bindings import nvjitlink
from numba import cuda

from itersolve.gpu.kernels import KernelSource, Library, wrapper_code
from itersolve.gpu.signatures import ArrayType

NO_LIBRARY = Library(lambda primitives: {}, ())
WRAPPER = KernelSource("stage", "def stage(x):\n    kernel(x)\n", (ArrayType(np.dtype("f4"), 1, "C"),), NO_LIBRARY)
WITH_HEADERS = """
#include <cooperative_groups.h>
#include <cuda/std/cstdint>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

extern "C" __device__ int rounded(float* out, float value) {
    cuda::std::uint32_t threads = cooperative_groups::this_thread_block().size();
    *out = __half2float(__float2half(value)) * threads;
    return 0;
}
"""


def kernel_that_links(code, **options):
    rounded = cuda.declare_device("rounded", "float32(float32)")

    @cuda.jit(link=[code], **options)
    def round_first(x):
        x[0] = rounded(x[0])

    return round_first


def test_linked_source_finds_the_cuda_headers(cubin):
    code, _ = wrapper_code(WRAPPER, kernel_that_links(cuda.CUSource(WITH_HEADERS)), (9, 0))
    assert cubin(code).startswith(b"\x7fELF")


def test_linked_source_compiles_into_a_debug_kernel(cubin):
    kernel = kernel_that_links(cuda.CUSource(WITH_HEADERS), debug=True, opt=False)
    assert cubin(wrapper_code(WRAPPER, kernel, (9, 0))[0]).startswith(b"\x7fELF")


def test_a_linked_file_finds_the_users_own_headers(cubin, monkeypatch, tmp_path):
    (tmp_path / "scale.h").write_text("#define SCALE 2\n")
    source = tmp_path / "scaled.cu"
    source.write_text(
        '#include <scale.h>\nextern "C" __device__ int rounded(float* out, float v) { *out = SCALE * v; return 0; }'
    )
    monkeypatch.setattr(cuda.config, "CUDA_NVRTC_EXTRA_SEARCH_PATHS", str(tmp_path))
    code, _ = wrapper_code(WRAPPER, kernel_that_links(str(source)), (9, 0))
    assert cubin(code).startswith(b"\x7fELF")


@pytest.mark.gpu
def test_linked_source_with_headers_runs():
    x = np.array([0.1], np.float32)
    with itersolve.Loop() as loop:
        loop.add(kernel_that_links(cuda.CUSource(WITH_HEADERS)), 1, 1, args=(x,))
        loop.run(maxiter=1)
    assert x[0] == np.float32(np.float16(0.1))


def test_a_linker_older_than_the_ptx_names_the_command(cubin):
    major, minor = nvjitlink.version()
    later = f"// Cuda compilation tools, release {major}.{minor + 1}\n.version 99.0\n.target sm_90\n.address_size 64\n"
    with pytest.raises(itersolve.Error, match=rf'pip install "nvidia-nvjitlink\S*>={major}.{minor + 1},<{major + 1}"'):
        wrapper_code(WRAPPER, kernel_that_links(cuda.PTXSource(later)), (9, 0))


def test_another_failure_to_link_is_not_blamed_on_the_linker(cubin):
    with pytest.raises(nvjitlink.nvJitLinkError, match="PTX"):
        wrapper_code(WRAPPER, kernel_that_links(cuda.PTXSource(".version 8.0\n.target sm_90\nnonsense")), (9, 0))


class MLIRDispatcher:
    """As much of numba-cuda-mlir's kernel as makes it look like numba-cuda's."""

    __module__ = "numba_cuda_mlir.descriptor"

    def __init__(self, function):
        self.py_func = function

    def forall(self, tasks):
        raise NotImplementedError


def test_a_numba_cuda_mlir_kernel_is_refused_by_name():
    kernel = MLIRDispatcher(lambda: None)
    with itersolve.Loop() as loop, pytest.raises(TypeError, match=r"stage 1 .*numba-cuda-mlir.*from numba import cuda"):
        loop.add(kernel, 1, 1)
    with pytest.raises(TypeError, match=r"node 1 .*numba-cuda-mlir"):
        itersolve.Graph().kernel(kernel, 1, 1)

"""One-thread kernels that steer graphs from the device. They are CUDA C, because Numba lacks these calls."""

from itersolve.gpu import kernels
from itersolve.gpu.device import Device, driver_version
from itersolve.gpu.kernels import Kernel
from itersolve.gpu.launch import ONE, Launch
from itersolve.support import cache as disk
from itersolve.support.interrupts import Once

_PRELUDE = """
typedef long long word;
extern "C" __device__ void cudaGraphSetConditional(unsigned long long, unsigned);
static __device__ bool goes_on(const word* phase, const volatile word* cancel) { return *phase != 0 && *cancel == 0; }
static __device__ void report(word* failure, int status) { if (status) *failure = status; }
"""
_KERNELS = {
    "set_condition": """(unsigned long long condition, const word* phase, const word* cancel) {
        cudaGraphSetConditional(condition, goes_on(phase, cancel));
    }""",
    # For a solve within another loop. Any phase will do for 0. The cancel word is across the bus, so it is read last.
    "go_on_in": """(unsigned long long condition, const word* phase, word wanted, const word* started, word grace,
                    const volatile word* cancel) {
        word now;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        bool is_due = wanted ? *phase == wanted : *phase != 0;
        cudaGraphSetConditional(condition, is_due && (now - *started <= grace || *cancel == 0));
    }""",
    # A null graph stands for the one that is running.
    "go_on_with": """(cudaGraphExec_t graph, const word* phase, const word* cancel, word* failure) {
        if (goes_on(phase, cancel))
            report(failure, cudaGraphLaunch(graph ? graph : cudaGetCurrentGraphExec(), cudaStreamGraphTailLaunch));
    }""",
    "tail": """(cudaGraphExec_t graph, word* failure) {
        report(failure, cudaGraphLaunch(graph, cudaStreamGraphTailLaunch));
    }""",
    "fire_and_forget": """(cudaGraphExec_t graph, word* failure) {
        report(failure, cudaGraphLaunch(graph, cudaStreamGraphFireAndForget));
    }""",
}


def control_code(name: str, capability: tuple[int, int]) -> bytes:
    text = f'{_PRELUDE}extern "C" __global__ void {name}{_KERNELS[name]}'

    def compile_code() -> bytes:
        from itersolve.gpu import compiler

        return compiler.compile_cuda_c(name, text, capability)

    return disk.compiled(disk.key_of(disk.toolchain(kernels.PACKAGES, ()), text, repr(capability)), compile_code)


def control_launch(device: Device, name: str, *arguments: int) -> Launch:
    return Launch(name, _load(device, name), ONE, ONE, arguments)


def why_driver_lacks(feature: str, needed: tuple[int, int]) -> str | None:
    if (found := driver_version()) >= needed:
        return None
    return "{} need a driver for CUDA {}.{}, and this one is for {}.{}".format(feature, *needed, *found)


def why_no_while_nodes() -> str | None:
    return why_driver_lacks("WHILE nodes", (12, 4))


@Once
def _load(device: Device, name: str) -> Kernel:
    return Kernel(device, control_code(name, device.capability))

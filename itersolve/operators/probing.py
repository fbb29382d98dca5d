"""What a few products tell of a Python matvec, whose entries cannot be seen."""

import sys
from typing import NamedTuple

import numpy as np

from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.transfer import to_host
from itersolve.operators.function import Operator
from itersolve.support.dtypes import HostArray


class Probe(NamedTuple):
    asymmetry: float  # `uᴴ M v − (M u)ᴴ v`, as a share of its usual size
    is_negative: bool


def product_on_host(operator: Operator, vector: HostArray) -> HostArray:
    library = sys.modules["cupy"] if operator._library == "cupy" else np
    product = library.zeros(operator.out_shape, np.result_type(vector, operator.dtype))
    operator._matvec(library.array(vector), product)
    return product if isinstance(product, np.ndarray) else to_host(DeviceArray(product, "the operator's product"))


def probe(operator: Operator) -> Probe:
    from scipy.linalg import norm  # unlike NumPy's, it does not overflow

    u, v = np.random.default_rng(0).standard_normal((2, *operator.shape)).astype(operator.dtype)
    Mu, Mv = product_on_host(operator, u).ravel(), product_on_host(operator, v).ravel()
    scale = float(norm(Mu, check_finite=False) + norm(Mv, check_finite=False))
    return Probe(abs(complex(np.vdot(u, Mv)) - complex(np.vdot(Mu, v))) / (scale or 1), bool(np.vdot(u, Mu).real < 0))

"""The type of the scalars in a PETSc file, which the file does not state.

Its length gives their size, but 8 bytes may be a double or a complex pair of singles. The second half of a double is
zero, or noise from its mantissa. That of a complex number is a number like the first half.
"""

import math

import numpy as np

from itersolve.support.dtypes import HostArray

SCALAR_BYTES = (4, 8, 16)

_SAMPLE_BYTES = 1 << 16
# In powers of ten. Double precision is PETSc's default, so it takes such odds to doubt it, or to rule it out.
_DOUBTFUL, _CERTAIN = 3, 8
# How near an imaginary part is to the real parts, in powers of ten, and the share of imaginary parts and of noise that
# are that near, but no nearer. Noise is spread evenly over the 77 powers of ten that a single has.
_SHARES = [(6, 0.9, 12 / 77), (18, 0.099, 24 / 77), (math.inf, 0.001, 41 / 77)]
_ODDS_OF_FEW_DIGITS = 2.5


def scalar_type(scalar_bytes: int, runs: list[memoryview], sparse: bool) -> str:
    """`runs` holds the scalars of each object. A `sparse` matrix has few zeros among its own."""
    sample = b"".join(_spread(run, max(scalar_bytes, 8)) for run in runs[:16])
    if scalar_bytes == 16:
        real, imaginary = np.abs(np.frombuffer(sample, ">f8").reshape(-1, 2).T)
        # The first half of an ordinary quadruple reads as a double near 1.
        if (real < 32).all() and (np.isfinite(imaginary) & (imaginary > 1e100)).any():
            raise ValueError("its values seem to be in quadruple precision, which is not read; write them as doubles")
        return ">c16"
    first, second = np.frombuffer(sample, ">f4").reshape(-1, 2).T
    with np.errstate(all="ignore"):
        doubles = np.frombuffer(sample, ">f8")
        # The last bits of a large whole number are few, and so can pass for a round one.
        telling = (doubles != np.rint(doubles)) | (np.abs(doubles) > 1e12)
    odds = _odds_of_two_numbers(first[telling], second[telling])
    if scalar_bytes == 4:
        sizes = np.abs(first[first != 0])
        like_doubles = len(sizes) > 1 and ((sizes > 1e-4) & (sizes < 1e4)).all()
        if like_doubles and (odds < -_DOUBTFUL or (sparse and not second.any())):
            raise ValueError("it holds half of the double-precision values that it should, so the file is cut short")
        return ">f4"
    if _DOUBTFUL < odds < _CERTAIN:
        raise ValueError(
            "its values may be real in double precision or complex in single, and PETSc's format does not say which; "
            "write it as Matrix Market, with the viewer format ascii_matrixmarket"
        )
    return ">c8" if odds >= _CERTAIN else ">f8"


def _spread(run: memoryview, item_bytes: int) -> bytes:
    """Some of the items, from all over the run."""
    items = np.frombuffer(run, f"V{item_bytes}", len(run) // item_bytes)
    if len(run) <= _SAMPLE_BYTES:
        return items.tobytes()
    return items[np.random.default_rng(0).integers(len(items), size=_SAMPLE_BYTES // item_bytes)].tobytes()


def _odds_of_two_numbers(first: HostArray, second: HostArray) -> float:
    """The logarithm of the odds that these are pairs of singles, rather than the halves of doubles."""
    with np.errstate(all="ignore"):
        sizes = np.abs(first[np.isfinite(first) & (first != 0)].astype(float))
        distinct = np.unique(np.abs(second[second != 0]))
        distances = np.abs(np.log10(distinct.astype(float) / (np.median(sizes) if len(sizes) else 1)))
    odds = 0.0
    for number, distance in zip(distinct, np.nan_to_num(distances, nan=math.inf), strict=True):
        odds += next(math.log10(share / noise) for within, share, noise in _SHARES if distance <= within)
        # The last bits of a single that was widened to a double can read as 2.
        if distance <= _SHARES[0][0] and number != 2 and np.float32(f"{number:.2e}") == number:
            odds += _ODDS_OF_FEW_DIGITS
    purely_imaginary = (first == 0) & (np.abs(second) > 1e-6) & (np.abs(second) < 1e6)
    # As a double, each of those would be subnormal. Doubles that underflow bring noise too, which outweighs this.
    return odds + (_CERTAIN if purely_imaginary.any() else 0)

"""Reconstructs an image from its parallel-beam projections, by damped least squares and without a matrix.

A pixel adds to a ray in proportion to how near its centre lies to it. `project` goes along one ray, and `back_project`
through the rays that touch one pixel. They use the same weights, so each is the other's adjoint.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

import itersolve

Image = NDArray[np.float64]

# Discs of a test object: the centre and the radius, as shares of the image's side, and the density that each adds.
DISCS = ((0.0, 0.0, 0.42, 1.0), (0.15, -0.05, 0.12, 0.8), (-0.18, 0.12, 0.08, -0.6))


def project(angle, ray, image, cosines, sines, bins, side):
    cosine, sine = cosines[angle], sines[angle]
    middle, offset = (side - 1) / 2, ray - (bins - 1) / 2
    is_steep = abs(cosine) >= abs(sine)  # then the ray crosses each row of the image, and otherwise each column
    across, along = (cosine, sine) if is_steep else (sine, cosine)
    total = 0.0
    for line in range(side):
        crossing = middle + (offset - (line - middle) * along) / across
        first = int(max(crossing - 1, 0.0))
        for pixel in range(first, min(first + 4, side)):
            weight = max(0.0, 1 - abs((pixel - crossing) * across))
            total += weight * (image[line, pixel] if is_steep else image[pixel, line])
    return total


def back_project(row, column, sinogram, cosines, sines, bins, side):
    middle, total = (side - 1) / 2, 0.0
    for angle in range(len(cosines)):
        position = (column - middle) * cosines[angle] + (row - middle) * sines[angle] + (bins - 1) / 2
        ray = int(position)
        total += (ray + 1 - position) * sinogram[angle, ray] + (position - ray) * sinogram[angle, ray + 1]
    return total


def bins_for(side: int) -> int:
    """Enough, each one pixel wide, to span the image's diagonal."""
    return math.ceil(math.sqrt(2) * side) + 1


def reconstruct(sinogram: Image, angles: Image, side: int, damp: float, device: str = "auto") -> tuple[Image, int]:
    """Returns the image, and the iterations. `sinogram[k]` is the projection at `angles[k]`, centred on the image.

    Damping keeps noise out of the fine detail, which the projections say little about.
    """
    shape = len(angles), bins_for(side)
    args = np.cos(angles), np.sin(angles), shape[1], side
    A = itersolve.Operator(project, (side, side), args=args, adjoint=back_project, out_shape=shape)
    result = itersolve.lstsq(A, sinogram, damp=damp, rtol=1e-6, device=device, warn=False)
    if not result.converged:
        raise RuntimeError(f"the reconstruction ended with {result.status.name}")
    return result.x, result.iterations


def projection_matrix(angles: Image, side: int) -> csr_array:
    """The same projections with their entries stored, for comparison. A row is a ray, and a column is a pixel."""
    bins, centres = bins_for(side), np.arange(side) - (side - 1) / 2
    positions = centres[:, None, None] * np.sin(angles) + centres[:, None] * np.cos(angles) + (bins - 1) / 2
    below, share_above = np.divmod(positions, 1)
    rays = (below + bins * np.arange(len(angles))).astype(np.int32)
    rows, weights = np.stack([rays, rays + 1], -1).ravel(), np.stack([1 - share_above, share_above], -1).ravel()
    starts = np.arange(0, len(rows) + 1, 2 * len(angles), dtype=np.int32)
    return csc_array((weights, rows, starts), (len(angles) * bins, side**2)).tocsr()


def exact_sinogram(angles: Image, side: int) -> Image:
    """Of the discs, from the lengths of their chords."""
    offsets = np.arange(bins_for(side)) - (bins_for(side) - 1) / 2
    sinogram = np.zeros((len(angles), len(offsets)))
    for x, y, radius, density in DISCS:
        distances = offsets - side * (x * np.cos(angles) + y * np.sin(angles))[:, None]
        sinogram += 2 * density * np.sqrt(np.maximum((side * radius) ** 2 - distances**2, 0))
    return sinogram


def exact_image(side: int) -> Image:
    y, x = (np.indices((side, side)) - (side - 1) / 2) / side
    return np.sum([density * (np.hypot(x - x0, y - y0) < radius) for x0, y0, radius, density in DISCS], axis=0)


def main() -> None:
    side, angles = 96, np.linspace(0, np.pi, 120, endpoint=False)
    sinogram = exact_sinogram(angles, side)
    sinogram += 0.2 * np.random.default_rng(0).standard_normal(sinogram.shape)
    image, iterations = reconstruct(sinogram, angles, side, damp=5.0)
    error = np.linalg.norm(image - exact_image(side)) / np.linalg.norm(exact_image(side))
    print(f"{side} × {side} pixels from {len(angles)} angles in {iterations} LSMR iterations; the error is {error:.0%}")


if __name__ == "__main__":
    main()

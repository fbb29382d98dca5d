"""Finds CUDA packages whose versions cannot work together, from their metadata alone.

pip lets a later install replace what an earlier one needs. PyTorch does so: it pins nvJitLink and cuda-bindings to the
versions that it was built with. A library that is not a wheel, such as a toolkit's, cannot be judged here.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata

# `packaging` comes with numba-cuda, so this module is imported only once that has been found.
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from itersolve.support.cache import version_of

# As in the GPU extras. They are repeated because a checkout that is run in place has no metadata.
OWN_REQUIREMENTS = {"numba-cuda": ">=0.30.4", "cuda-core": ">=1.2"}

# The wheels' names, for each major version of CUDA.
_LINKERS = {12: "nvidia-nvjitlink-cu12", 13: "nvidia-nvjitlink"}
_NVVM = {12: "nvidia-cuda-nvcc-cu12", 13: "nvidia-nvvm"}
_NVRTC = {12: "nvidia-cuda-nvrtc-cu12", 13: "nvidia-cuda-nvrtc"}


@dataclass(frozen=True)
class _Need:
    """One package's demand on the version of another."""

    needed_by: str
    package: str
    versions: SpecifierSet

    @property
    def is_unmet(self) -> bool:
        # A wheel that is absent is no conflict: the library then comes from a toolkit.
        installed = version_of(self.package)
        return installed is not None and not self.versions.contains(installed, prereleases=True)


def version_conflict() -> str | None:
    """What is wrong with the installed versions and the pip command that mends it, or None if they fit."""
    needs = list(_needs(_intended_generation()))
    causes, requirements = [], []
    for package in dict.fromkeys(need.package for need in needs if need.is_unmet):
        demands = [need for need in needs if need.package == package]
        unmet = next(need for need in demands if need.is_unmet)
        causes.append(f"{package} is {version_of(package)}, and {unmet.needed_by} needs {_spelled(unmet.versions)}")
        # The demands that are met go into the command too, or pip might pass from CUDA 12 to 13.
        allowed = SpecifierSet(",".join(str(need.versions) for need in demands))
        requirements.append(f'"{package}{_spelled(allowed)}"')
    if not causes:
        return None
    return (
        f"the CUDA packages do not fit together: {'; '.join(causes)}. Installing another package, such as PyTorch, "
        f"can do that. Run: pip install {' '.join(requirements)}"
    )


def linker_requirement(major: int, minor: int) -> str:
    """The nvJitLink that reads what the compilers of that CUDA release write, as pip spells it."""
    return f"{_LINKERS.get(major, _LINKERS[13])}>={major}.{minor},<{major + 1}"


def _intended_generation() -> int:
    """The major version of CUDA: that of cuda-bindings, unless a CUDA 12 package has replaced those of `cu13`."""
    generation = Version(str(version_of("cuda-bindings"))).major
    if generation == 12 and version_of(_NVVM[13]) and not version_of(_NVVM[12]):
        return 13
    return generation


def _needs(generation: int) -> Iterator[_Need]:
    for package, versions in OWN_REQUIREMENTS.items():
        yield _Need("itersolve", package, SpecifierSet(versions))
    if generation not in _LINKERS:
        return

    watched = ("cuda-core", "cuda-bindings", _LINKERS[generation])
    for package in OWN_REQUIREMENTS:
        for requirement in _declared(package, f"cu{generation}", watched):
            yield _Need(f"{package} {version_of(package)}", requirement.name, requirement.specifier)

    # No metadata says so, but nvJitLink refuses code from a compiler of a later minor release.
    for compiler in _NVVM[generation], _NVRTC[generation]:
        if installed := version_of(compiler):
            linker = Requirement(linker_requirement(generation, Version(installed).minor))
            yield _Need(f"{compiler} {installed}", linker.name, linker.specifier)


def _declared(package: str, extra: str, watched: tuple[str, ...]) -> Iterator[Requirement]:
    """What `package[extra]` requires of the watched packages."""
    lines = [line for line in metadata.requires(package) or () if line.startswith((package, *watched))]
    requirements = [Requirement(line) for line in lines]
    extras = [extra]
    for current in extras:  # it grows, because an extra may include others of the same package
        for requirement in requirements:
            if requirement.marker and not requirement.marker.evaluate({"extra": current}):
                continue
            if requirement.name == package:
                extras.extend(sorted(requirement.extras.difference(extras)))
            elif requirement.name in watched:
                yield requirement


def _spelled(versions: SpecifierSet) -> str:
    """The tightest lower and upper bound, then any other clause. Several packages often state much the same."""
    lower = [Version(clause.version) for clause in versions if clause.operator == ">="]
    upper = [Version(clause.version) for clause in versions if clause.operator == "<"]
    clauses = [f">={max(lower)}"] if lower else []
    if upper:
        tightest = min(upper, key=lambda version: (version, len(version.release)))  # 13 rather than 13.0.0
        clauses.append(f"<{tightest}")
    clauses += sorted(str(clause) for clause in versions if clause.operator not in (">=", "<"))
    return ",".join(clauses)

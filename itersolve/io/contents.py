"""What a caller wants from a file that may hold several things, and which member of an archive has it."""

import enum
import re
from collections.abc import Iterable
from pathlib import PurePosixPath

_COMPRESSED = r"(\.(gz|bz2|xz))*"
# In order of preference. A Harwell-Boeing file's suffix is its type, such as .rua.
_SUFFIXES = [
    re.compile(r"\.mtx(\..*)?$"),
    re.compile(rf"\.(rb|hb|[rcipq][suhzr][ae]){_COMPRESSED}$"),
    re.compile(rf"\.(mat|petsc){_COMPRESSED}$"),
]
_LISTED = 5


class Wanted(enum.Enum):
    MATRIX = "matrix"
    RIGHT_HAND_SIDE = "right-hand side"
    GUESS = "starting guess"


def choose_member(names: Iterable[str], wanted: Wanted) -> str:
    """SuiteSparse calls the matrix NAME.mtx or NAME.rb, and what goes with it NAME_b.mtx, NAME_x.mtx and so on."""
    files = [name for name in names if not name.endswith("/") and not _is_hidden(name)]
    known = {name: kind for name in files if (kind := _stem_and_rank(name))}
    if not known:
        if "[Content_Types].xml" in files or "mimetype" in files:
            raise ValueError("it is a spreadsheet or another office document; save a vector as CSV")
        if len(files) == 1 and not (wanted is Wanted.MATRIX and files[0].endswith(".txt")):
            return files[0]  # PETSc's files have no usual suffix
        raise ValueError(
            "the archive holds no .mtx file, nor one named as Harwell-Boeing, MATLAB or PETSc files are; "
            "unpack it and name the one you want"
        )
    main = min((stem for stem, _ in known.values()), key=len)

    def called(stem: str) -> list[str]:
        """One matrix may be there in several formats."""
        best = min((kind for kind in known.values() if kind[0] == stem), default=None)
        return [name for name, kind in known.items() if kind == best]

    chosen = called(main)
    if wanted is not Wanted.MATRIX:
        chosen = called(f"{main}_b") or chosen  # the matrix's own file may hold vectors too
    if len(chosen) != 1 or not all(stem == main or stem.startswith(f"{main}_") for stem, _ in known.values()):
        noun = "matrix" if any(rank for _, rank in known.values()) else ".mtx"
        raise ValueError(
            f"the archive holds {len(known)} {noun} files ({listing([repr(name) for name in sorted(known)])}); "
            "unpack it and name the one you want"
        )
    return chosen[0]


def listing(names: list[str]) -> str:
    return ", ".join(name[:100] for name in names[:_LISTED]) + (", …" if len(names) > _LISTED else "")


def _is_hidden(name: str) -> bool:
    """macOS adds a hidden twin of each file, and one for each folder."""
    return PurePosixPath(name).name.startswith(("._", ".DS_Store"))


def _stem_and_rank(name: str) -> tuple[str, int] | None:
    base = PurePosixPath(name).name.lower()
    for rank, suffix in enumerate(_SUFFIXES):
        if found := suffix.search(base):
            return base[: found.start()], rank
    return None

"""Opens a file through its compression and archive layers, as a stream. Content decides, never the suffix."""

import importlib
import io
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from itersolve.io.contents import Wanted, choose_member
from itersolve.io.limits import check_unpacked_size

CHUNK_BYTES = 1 << 20

# Magic bytes, the format's name, and its module, which some builds of Python lack.
_COMPRESSIONS = [(b"\x1f\x8b", "gzip", "gzip"), (b"BZh", "bzip2", "bz2"), (b"\xfd7zXZ\0", "xz", "lzma")]
_MAX_LAYERS = 4


@contextmanager
def open_unpacked(path: str | os.PathLike[str], wanted: Wanted) -> Iterator[IO[bytes] | zipfile.ZipFile]:
    """Gives the innermost stream of a file, or the archive itself for a `.npz`.

    From an archive it takes the member that holds what is `wanted`. A ValueError raised while the file is open gets
    the file's name put in front.
    """
    with ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(open(os.fspath(path), "rb"))
        if not stream.seekable():
            stream = io.BytesIO(stream.read())
        try:
            yield _peel(stream, wanted, stack)
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None
        except (tarfile.TarError, zipfile.BadZipFile) as error:
            raise ValueError(f"{os.fspath(path)}: the archive is damaged or cut short ({error})") from None


def first_bytes(stream: IO[bytes]) -> bytes:
    """Enough of a stream to tell its format. The stream is left at its start."""
    head = stream.read(tarfile.BLOCKSIZE)
    stream.seek(0)
    return head


def check_promised_size(stream: IO[bytes], size: int) -> None:
    """Refuses now what a compressed stream would refuse only after it had filled the memory."""
    if isinstance(getattr(stream, "raw", None), _Guarded):
        check_unpacked_size(size)


def read_promised(stream: IO[bytes], size: int) -> bytearray:
    """Up to `size` bytes. Memory is taken as they arrive, since a header may promise any number."""
    check_promised_size(stream, size)
    content = bytearray()
    while chunk := stream.read(min(size - len(content), CHUNK_BYTES)):
        content += chunk
    return content


def open_zip_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    try:
        return io.BufferedReader(_Guarded(archive.open(name), "zip"))
    except (RuntimeError, OSError) as error:  # a password, an unknown method, or a bad offset
        raise ValueError(f"{name!r} cannot be unpacked ({error})") from None


def _peel(stream: IO[bytes], wanted: Wanted, stack: ExitStack) -> IO[bytes] | zipfile.ZipFile:
    for _ in range(_MAX_LAYERS + 1):
        head = first_bytes(stream)
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            archive = stack.enter_context(_open_zip(stream))
            check_unpacked_size(sum(member.file_size for member in archive.infolist()))
            if all(name.endswith(".npy") for name in archive.namelist()):
                return archive
            stream = open_zip_member(archive, choose_member(archive.namelist(), wanted))
        elif head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]:
            stream = _open_tar_member(stream, wanted, stack)
        elif (decompressed := _decompressed(stream, head)) is not None:
            stream = decompressed
        else:
            return stream
        stack.enter_context(stream)
    raise ValueError(f"it is packed more than {_MAX_LAYERS} layers deep")


def _decompressed(stream: IO[bytes], head: bytes) -> IO[bytes] | None:
    for magic, name, module_name in _COMPRESSIONS:
        if head.startswith(magic):
            try:
                module = importlib.import_module(module_name)
            except ImportError:
                raise ValueError(f"this Python was built without {name} support; unpack the file first") from None
            return io.BufferedReader(_Guarded(module.open(stream), name))
    return None


def _open_zip(stream: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(stream)
    except (NotImplementedError, OSError) as error:
        raise zipfile.BadZipFile(error) from None


def _open_tar_member(stream: IO[bytes], wanted: Wanted, stack: ExitStack) -> IO[bytes]:
    archive = stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))  # noqa: SIM115
    members = {member.name: member for member in archive if member.isfile()}
    while stream.read(CHUNK_BYTES):  # the checksum comes after the archive's end
        pass
    member = members[choose_member(members, wanted)]
    check_unpacked_size(member.size)
    content = archive.extractfile(member)
    assert content is not None
    return content


class _Guarded(io.RawIOBase):
    """A decompressing stream that stops at the size limit and reports damage as ValueError."""

    def __init__(self, source: IO[bytes], compression: str) -> None:
        self._source = source
        self._compression = compression

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._reporting_damage():
            chunk = self._source.read(min(len(buffer), CHUNK_BYTES))
        check_unpacked_size(self._source.tell())
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        check_unpacked_size(offset)
        with self._reporting_damage():
            return self._source.seek(offset, whence)

    def close(self) -> None:
        self._source.close()
        super().close()

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except EOFError:
            raise ValueError(f"the {self._compression} data is truncated; copy or download the file again") from None
        except Exception as error:
            # LZMAError goes by name, because its module may be absent.
            if not isinstance(error, OSError | zlib.error) and type(error).__name__ != "LZMAError":
                raise
            cause = "fails its checksum" if "CRC" in str(error) else f"is damaged ({error})"
            raise ValueError(f"the {self._compression} data {cause}; copy or download the file again") from None

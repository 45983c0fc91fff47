"""A file or folder, on this machine or in Cloud Storage."""

import os
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from nightbench.errors import InputError, NightbenchError, describe
from nightbench.formats.hashing import hash_paths, hash_value

Location = str | os.PathLike[str]
StorageOptions = Mapping[str, Any]
"""The arguments of ``gcsfs.GCSFileSystem``."""

_CLOUD = "gs://"


@dataclass(frozen=True)
class StoragePath:
    """A local path or ``gs://`` URL, with the options that an executor needs to reach it."""

    url: str
    """An absolute path, or a ``gs://`` URL."""
    options: StorageOptions = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, location: Location, storage_options: StorageOptions | None = None) -> Self:
        text = os.fspath(location).removeprefix("file://")
        if text.startswith(_CLOUD) and text.removeprefix(_CLOUD).strip("/"):
            return cls(text.rstrip("/"), _cloud_options(storage_options))
        if "://" in text or not text:
            raise InputError(
                f"{text!r} is neither a path nor a gs://BUCKET/NAME address",
                remedy="Copy the data to this machine or to Cloud Storage.",
            )
        return cls(os.path.realpath(Path(text).expanduser()))

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.url.rstrip('/')}/{name}", self.options)

    @property
    def is_local(self) -> bool:
        return not self.url.startswith(_CLOUD)

    @property
    def path(self) -> Path:
        return Path(self.url)

    def contains(self, other: "StoragePath") -> bool:
        """Return whether ``other`` is this path, or lies inside it."""
        return f"{other.url}/".startswith(f"{self.url.rstrip('/')}/")

    def exists(self) -> bool:
        return self.path.exists() if self.is_local else self.is_file() or self.is_folder()

    def is_file(self) -> bool:
        if self.is_local:
            return self.path.is_file()
        with suppress(FileNotFoundError), self._cloud() as cloud:
            return bool(cloud.info(self.url)["type"] == "file")
        return False

    def is_folder(self) -> bool:
        return self.path.is_dir() if self.is_local else bool(self.names())

    def files(self) -> list[str]:
        """Return the relative path of every file below this folder."""
        if self.is_local:
            folders = os.walk(self.url, followlinks=True)
            found = (Path(folder, name) for folder, _, names in folders for name in names)
            return sorted(file.relative_to(self.path).as_posix() for file in found)
        return sorted(name for name in self.checksums() if name)

    def names(self) -> list[str]:
        """Return the names of the files and folders directly in this folder."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if self.is_local:
                return sorted(path.name for path in self.path.iterdir())
            with self._cloud() as cloud:
                return sorted({self._relative(name) for name in cloud.ls(self.url)} - {""})
        return []

    def content_hash(self) -> str:
        return hash_paths([self.path]) if self.is_local else hash_value(self.checksums())

    def checksums(self) -> dict[str, str]:
        """Return Cloud Storage's size and checksum of this file, or of each file below it."""
        with suppress(FileNotFoundError), self._cloud() as cloud:
            return {
                self._relative(name): f"{details.get('size')} {details.get('crc32c')}"
                for name, details in cloud.find(self.url, detail=True).items()
                if not name.endswith("/") and self.contains(StoragePath(_CLOUD + name))
            }
        return {}

    def read_bytes(self) -> bytes:
        if self.is_local:
            with open(self.url, "rb", buffering=0) as file:  # noqa: PTH123 - Path is slow.
                return file.readall()
        with self._cloud() as cloud:
            return bytes(cloud.cat_file(self.url))

    def write_bytes(self, content: bytes) -> None:
        """Write this file. Its folder must exist, so a late task cannot recreate a deleted one."""
        if not self.is_local:
            with self._cloud() as cloud:
                cloud.pipe_file(self.url, content)
            return
        try:
            self.path.write_bytes(content)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.url) from None

    def make_folder(self) -> Self:
        if self.is_local:
            self.path.mkdir(parents=True, exist_ok=True)
        return self

    def download(self, target: Path) -> None:
        with self._cloud() as cloud:
            cloud.get_file(self.url, str(target))

    @contextmanager
    def local_file(self) -> Iterator[Path]:
        """Yield this file's local path, or that of a temporary download."""
        if self.is_local:
            yield self.path
            return
        with TemporaryDirectory() as folder:
            self.download(Path(folder, "download"))
            yield Path(folder, "download")

    def replace_with(self, file: Path) -> None:
        """Atomically replace this file with a local one."""
        if self.is_local:
            file.replace(self.path)
            return
        with self._cloud() as cloud:
            cloud.put_file(str(file), self.url)

    def remove(self) -> None:
        """Delete this file or folder, if it is there."""
        if not self.is_local:
            urls = [(self / name).url if name else self.url for name in self.checksums()]
            with self._cloud() as cloud:
                _delete_objects(cloud, urls)
        elif self.path.is_dir():
            shutil.rmtree(self.path)
        else:
            self.path.unlink(missing_ok=True)

    def zarr_store(self) -> Any:
        """Return a read-only store of the zarr library for this folder."""
        from zarr.storage import FsspecStore, LocalStore

        if self.is_local:
            return LocalStore(self.path, read_only=True)
        with self._cloud():
            return FsspecStore.from_url(self.url, dict(self.options), read_only=True)

    def _relative(self, name: str) -> str:
        return name.removeprefix(self.url.removeprefix(_CLOUD)).strip("/")

    @contextmanager
    def _cloud(self) -> Iterator[Any]:
        if "endpoint_url" in self.options:
            # Otherwise gcsfs asks Google's own service, over gRPC, what kind of bucket this is.
            os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"
        import fsspec

        try:
            yield fsspec.filesystem("gs", **self.options)
        except (FileNotFoundError, NightbenchError):
            raise
        except Exception as error:
            raise NightbenchError(
                f"Cloud Storage failed ({describe(error)})",
                path=self.url,
                remedy="Check the address, your credentials and the network.",
            ) from error


def _delete_objects(cloud: Any, urls: list[str]) -> None:
    # Not rm(), which would take brackets and stars in a name for a pattern.
    def delete(url: str) -> None:
        with suppress(FileNotFoundError):
            cloud.rm_file(url)

    with ThreadPoolExecutor(max_workers=32) as threads:
        list(threads.map(delete, urls))


def _cloud_options(given: StorageOptions | None) -> StorageOptions:
    # Executors write too, so a listing that the driver cached would be stale.
    options = {"use_listings_cache": False, **(given or {})}
    if given is None and (host := os.environ.get("STORAGE_EMULATOR_HOST")):
        options["endpoint_url"] = host if "://" in host else f"http://{host}"
    if "endpoint_url" in options:
        options.setdefault("token", "anon")
    return options

"""Publishes, finds and deletes versions. A name's index is replaced under its lock."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

import msgspec
from filelock import FileLock

from fitserve.errors import Conflict, CorruptStore, DomainError, NotFound
from fitserve.model.model import Model
from fitserve.model.version import Promotion, Version
from fitserve.names import NAME, require_name
from fitserve.notices import Notice
from fitserve.store import model_files
from fitserve.store.archives import read_archive, write_archive
from fitserve.store.files import FORMAT, StorePaths, remove, sync
from fitserve.store.index import Index, Key, decode_index, key_in, parse_ref
from fitserve.wording import listed, quoted


class ModelStore:
    def __init__(self, paths: StorePaths) -> None:
        self._paths, self._root = paths, str(paths.root)

    def resolve(self, ref: str) -> Key:
        """Reads the index each time, so every process serves a new version as soon as it is published."""
        return key_in(ref, self._index_text(parse_ref(ref)[0]))

    def version(self, key: Key) -> Version:
        with self._unless_deleted(key):
            return model_files.read_version(self._folder(key.name, key.version))

    def load(self, key: Key) -> tuple[Model, int]:
        with self._unless_deleted(key):
            return model_files.read_model(self._folder(key.name, key.version))

    def names(self) -> list[str]:
        """Including those whose versions have all been deleted."""
        return sorted(
            entry.name for entry in os.scandir(self._root) if re.fullmatch(NAME, entry.name) and entry.is_dir()
        )

    def keys(self, name: str) -> list[Key]:
        """Oldest first."""
        versions = self._index(self.resolve(name).name).versions
        return [Key(parse_ref(name)[0], version, job) for version, job in sorted(versions.items())]

    def all_keys(self) -> Iterator[Key]:
        for name in self.names():
            with suppress(NotFound, CorruptStore):
                yield from self.keys(name)

    def export(self, key: Key, file: IO[bytes]) -> None:
        with self._unless_deleted(key):
            write_archive(self._folder(key.name, key.version), file)

    def read_export(self, file: IO[bytes], require_bytes: Callable[[int], None]) -> tuple[Model, Version]:
        return read_archive(file, self._paths, require_bytes)

    def aliases(self, name: str) -> dict[str, int]:
        require_name(name)
        return self._index(self.resolve(name).name).aliases

    def aliased(self, name: str, alias: str) -> int:
        if (version := self.aliases(name).get(alias)) is None:
            raise NotFound(f"{name} has no alias {quoted(alias)}.")
        return version

    def set_alias(self, name: str, alias: str, version: int, force: bool = False) -> None:
        require_name(alias)
        self.aliases(name)
        with self._lock(name):
            index, new = self._index(name), self.version(self.resolve(f"{name}@{version}"))
            if not force and (alias in index.aliases or alias == "default"):
                self._require_compatible(new, alias)
            index.aliases[alias] = version
            self._save(name, index)

    def delete_alias(self, name: str, alias: str) -> None:
        self.aliased(name, alias)
        with self._lock(name):
            index = self._index(name)
            index.aliases.pop(alias, None)
            self._save(name, index)

    def published_by(self, name: str, job: str) -> Version | None:
        found = [number for number, publisher in self._index(name).versions.items() if publisher == job]
        return self.version(Key(name, found[0], job)) if found else None

    def publish(self, name: str, model: Model, version: Version, job: str) -> Version:
        """A job that runs twice publishes once. A promotion's alias moves in the same step."""
        require_name(name)
        with self._lock(name):
            if published := self.published_by(name, job):
                return published
            index, home = self._index(name), self._paths.root / name
            if not home.exists():
                home.mkdir()
                sync(home.parent)
            # A folder that the index lacks is from a write that was cut short, or from a backup: leave it be.
            number = max([index.next, *(int(entry.name) + 1 for entry in home.iterdir() if entry.name.isdecimal())])
            version.name, version.version = name, number
            version.created = datetime.now(UTC).isoformat(timespec="seconds")
            version.warnings += self._schema_change(version, index)
            if version.promotion is not None and version.promotion.promoted:
                self._promote(version, version.promotion, index)
            with self._paths.writing(self._folder(name, number)) as folder:
                model_files.write_version(folder, model, version, job)
            self._save(name, Index(FORMAT, number + 1, index.versions | {number: job}, index.aliases))
        return version

    def delete(self, ref: str) -> None:
        name, version, alias = parse_ref(ref)
        self.resolve(ref)
        with self._lock(name):
            key, index = self.resolve(ref), self._index(name)
            doomed = list(index.versions) if version is None and alias is None else [key.version]
            if holding := [each for each, number in index.aliases.items() if number in doomed]:
                raise Conflict(f"The alias {listed(holding)} names {ref}; move or delete the alias first.")
            index.versions = {number: job for number, job in index.versions.items() if number not in doomed}
            self._save(name, index)
            for number in doomed:
                remove(self._folder(name, number))

    def _promote(self, version: Version, promotion: Promotion, index: Index) -> None:
        """Moves the alias in the index, or else writes the reason into the promotion."""
        try:
            if index.aliases.get(promotion.alias) != promotion.previous_version:
                raise Conflict(f"The alias {promotion.alias} was moved in the meantime.")
            if promotion.previous_version is not None:
                self._require_compatible(version, promotion.alias)
            index.aliases[promotion.alias] = version.version
        except DomainError as error:
            promotion.promoted, promotion.reason = False, error.detail

    def _require_compatible(self, new: Version, alias: str) -> None:
        before = self.resolve(new.name if alias == "default" else f"{new.name}@{alias}")
        if reasons := new.refusals(self.version(before)):
            detail = (
                f"Version {new.version} would refuse requests that {alias} answers today: {'; '.join(reasons[:5])}."
            )
            raise Conflict(f'{detail} Update the callers, then set the alias with "force": true.')

    def _schema_change(self, version: Version, index: Index) -> list[Notice]:
        if not index.versions:
            return []
        last = max(index.versions)
        try:
            changed = version.differences(self.version(Key(version.name, last, index.versions[last])))
        except CorruptStore:  # Fitting again is the way out of a damaged version.
            return []
        detail = f"Version {last} had other {' and '.join(changed)}; check the programs that call {version.name}."
        return [Notice("schema_changed", detail)] if changed else []

    @contextmanager
    def _unless_deleted(self, key: Key) -> Iterator[None]:
        try:
            yield
        except CorruptStore:
            self.resolve(f"{key.name}@{key.version}")
            raise

    def _lock(self, name: str) -> FileLock:
        return FileLock(self._paths.locks / name)

    def _folder(self, name: str, version: int) -> Path:
        return self._paths.root / name / str(version)

    def _index(self, name: str) -> Index:
        return decode_index(name, self._index_text(name))

    def _index_text(self, name: str) -> bytes:
        try:  # Bare system calls, since every predict makes them.
            descriptor = os.open(f"{self._root}/{name}/index.json", os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError):
            return b"{}"
        try:
            text = os.read(descriptor, 4096)
            return text if len(text) < 4096 else text + os.read(descriptor, os.fstat(descriptor).st_size)
        finally:
            os.close(descriptor)

    def _save(self, name: str, index: Index) -> None:
        with self._paths.writing(self._paths.root / name / "index.json") as path:
            path.write_bytes(msgspec.json.encode(index))

"""Publishes, finds and deletes versions."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import IO

from fitserve.data.row_hashes import RowHashes
from fitserve.errors import Conflict, CorruptStore, DomainError, NotFound
from fitserve.model.model import Model
from fitserve.model.version import Promotion, Version
from fitserve.names import NAME, require_name
from fitserve.notices import Notice
from fitserve.store import model_files
from fitserve.store.archives import read_archive, write_archive
from fitserve.store.encoders import EncoderStore
from fitserve.store.files import FORMAT, StorePaths, remove, sync
from fitserve.store.index import DamagedIndex, Index, IndexFiles, decode_index
from fitserve.store.references import Key, key_in, keys_in, parse_ref
from fitserve.wording import listed, quoted


class ModelStore:
    def __init__(self, paths: StorePaths) -> None:
        self._paths, self._indexes = paths, IndexFiles(paths)
        self._encoders, self.scratch = EncoderStore(paths), paths.temporary
        self._key_in = lru_cache(4096)(
            lambda ref, text: key_in(ref, decode_index(parse_ref(ref)[0], text), self._was_refused)
        )

    def resolve(self, ref: str) -> Key:
        """Reads the index each time, so every process serves a new version as soon as it is published."""
        return self._key_in(ref, self._indexes.text(parse_ref(ref)[0]))

    def version(self, key: Key) -> Version:
        with self._unless_deleted(key):
            return model_files.read_version(self._folder(key.name, key.version))

    def load(self, key: Key) -> tuple[Model, int]:
        with self._unless_deleted(key):
            model, size = model_files.read_model(self._folder(key.name, key.version))
            for pin in model.encoders:
                self._encoders.attach(pin)
        return model, size

    def row_hashes(self, key: Key) -> RowHashes | None:
        return model_files.read_row_hashes(self._folder(key.name, key.version))

    def names(self) -> list[str]:
        """Including those whose versions have all been deleted."""
        entries = os.scandir(self._paths.root)
        return sorted(entry.name for entry in entries if re.fullmatch(NAME, entry.name) and entry.is_dir())

    def keys(self, ref: str) -> list[Key]:
        """Lists all the versions of the name, oldest first."""
        return keys_in(name := parse_ref(ref)[0], self._indexes.read(name))

    def all_keys(self) -> Iterator[Key]:
        for name in self.names():
            with suppress(NotFound, CorruptStore):
                yield from self.keys(name)

    def export(self, key: Key, file: IO[bytes], with_encoders: bool = True) -> None:
        with self._unless_deleted(key):
            write_archive(self._folder(key.name, key.version), file, self._encoders if with_encoders else None)

    def read_export(self, file: IO[bytes], require_bytes: Callable[[int], None]) -> tuple[Model, Version]:
        return read_archive(file, self._paths, self._encoders, require_bytes)

    def aliases(self, name: str) -> dict[str, int]:
        require_name(name)
        keys_in(name, index := self._indexes.read(name))
        return index.aliases

    def aliased(self, name: str, alias: str) -> int:
        if (version := self.aliases(name).get(alias)) is None:
            raise NotFound(f"{name} has no alias {quoted(alias)}.")
        return version

    def set_alias(self, name: str, alias: str, version: int, force: bool = False) -> None:
        require_name(alias)
        self.aliases(name)
        with self._indexes.locked(name):
            index, new = self._indexes.read(name), self.version(self.resolve(f"{name}@{version}"))
            if not force and (alias in index.aliases or alias == "default"):
                self._require_compatible(new, alias)
            index.aliases[alias] = version
            self._indexes.save(name, index)

    def delete_alias(self, name: str, alias: str) -> None:
        self.aliased(name, alias)
        with self._indexes.locked(name):
            index = self._indexes.read(name)
            index.aliases.pop(alias, None)
            self._indexes.save(name, index)

    def published_by(self, name: str, job: str) -> Version | None:
        found = [number for number, publisher in self._indexes.read(name).versions.items() if publisher == job]
        return self.version(Key(name, found[0], job)) if found else None

    def publish(
        self,
        name: str,
        model: Model,
        version: Version,
        job: str,
        staging: Path | None = None,
        rows: RowHashes | None = None,
    ) -> Version:
        """A job that runs twice publishes once. The version and a promotion's alias appear in one step.

        That step moves a file out of `staging`, so it fails if that folder has been withdrawn.
        """
        require_name(name)
        with self._indexes.locked(name):
            if published := self.published_by(name, job):
                return published
            index, home = self._indexes.read(name), self._paths.root / name
            if not home.exists():
                home.mkdir()
                sync(home.parent)
            # A folder that the index lacks may be from a backup: leave it be.
            number = max([index.next, *(each + 1 for each in self._numbers_on_disk(name))])
            version = deepcopy(version)  # A write that fails may be tried again.
            version.name, version.version = name, number
            version.created = datetime.now(UTC).isoformat(timespec="seconds")
            version.warnings += self._schema_change(version, index)
            if version.promotion is not None and version.promotion.promoted:
                self._promote(version, version.promotion, index)
            try:
                with (
                    self._encoders.keeping(model.encoders),
                    self._paths.writing(self._folder(name, number), staging) as folder,
                ):
                    model_files.write_version(folder, model, version, job, rows)
                index = Index(FORMAT, number + 1, index.versions | {number: job}, index.aliases)
                self._indexes.save(name, index, staging or self._paths.temporary)
            except OSError:
                self._remove_unpublished(name, job)
                raise
        return version

    def clear_after(self, name: str, job: str) -> None:
        """Removes a version that a killed run wrote but did not publish."""
        if self._numbers_on_disk(name) - self._indexes.read(name).versions.keys():
            with self._indexes.locked(name):
                self._remove_unpublished(name, job)

    def delete(self, ref: str) -> None:
        name, version, alias = parse_ref(ref)
        is_whole = version is None and alias is None
        with suppress(DamagedIndex):
            self.keys(name)
        with self._indexes.locked(name):
            try:
                index = self._indexes.read(name)
            except DamagedIndex:
                if not is_whole:
                    raise
                index = self._rebuilt(name)
            doomed = list(index.versions) if is_whole else [self.resolve(ref).version]
            if holding := [each for each, number in index.aliases.items() if number in doomed]:
                raise Conflict(f"The alias {listed(holding)} names {ref}; move or delete the alias first.")
            index.versions = {number: job for number, job in index.versions.items() if number not in doomed}
            self._indexes.save(name, index)
            for number in doomed:
                remove(self._folder(name, number))
        self._encoders.sweep()

    def repair(self, name: str) -> None:
        """Rebuilds an index that is damaged or lost from the versions' own folders, which know nothing of aliases."""
        require_name(name)
        if not (self._paths.root / name).is_dir():
            return
        with self._indexes.locked(name):
            with suppress(DamagedIndex):
                if self._indexes.read(name) != Index():
                    return
            self._indexes.save(name, self._rebuilt(name))

    def _rebuilt(self, name: str) -> Index:
        jobs = {
            number: model_files.read_job(self._folder(name, number)) or "" for number in self._numbers_on_disk(name)
        }
        return Index(FORMAT, max(jobs, default=0) + 1, jobs)

    def _remove_unpublished(self, name: str, job: str) -> None:
        for number in self._numbers_on_disk(name) - self._indexes.read(name).versions.keys():
            if model_files.read_job(folder := self._folder(name, number)) == job:
                remove(folder)
        self._encoders.sweep()

    def _was_refused(self, key: Key) -> bool:
        with suppress(CorruptStore):  # Its callers hear of the damage when it is loaded.
            promotion = model_files.read_version(self._folder(key.name, key.version)).promotion
            return promotion is not None and not promotion.promoted
        return False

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
        try:
            before = self.resolve(new.name if alias == "default" else f"{new.name}@{alias}")
        except NotFound:  # The bare name answers nothing today.
            return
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

    def _numbers_on_disk(self, name: str) -> set[int]:
        return {int(path.name) for path in (self._paths.root / name).glob("*") if path.name.isdecimal()}

    def _folder(self, name: str, version: int) -> Path:
        return self._paths.root / name / str(version)

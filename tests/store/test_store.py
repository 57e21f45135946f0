import errno
import os
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from itertools import count

import numpy as np
import pytest

from fitserve.errors import CorruptStore, NotFound
from fitserve.store import model_files
from fitserve.store.files import StorePaths
from fitserve.store.index import IndexFiles
from fitserve.store.models import ModelStore
from fitserve.store.runs import RunFolder
from fitserve.store.tables import TableStore
from fitting import fit, measured, table_of


@pytest.fixture
def store(tmp_path):
    return ModelStore(StorePaths(tmp_path))


def publish(store, job, name="m"):
    fitted = fit(measured(20), "linear")
    return store.publish(name, fitted.model, deepcopy(fitted.version), job).version


def test_a_job_that_runs_twice_publishes_once(store):
    assert [publish(store, job) for job in ("a", "b", "a")] == [1, 2, 1]


def test_concurrent_fits_get_distinct_versions(store):
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda job: publish(store, str(job)), range(8))) == list(range(1, 9))


def test_a_write_that_fails_leaves_nothing(store, tmp_path, monkeypatch):
    def half(folder, *_):
        folder.mkdir()
        (folder / model_files.WEIGHTS).write_bytes(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(model_files, "write_version", half)
    with pytest.raises(OSError, match="disk full"):
        publish(store, "a")
    with pytest.raises(NotFound):
        store.resolve("m")
    assert not list(tmp_path.rglob(model_files.WEIGHTS))


@pytest.mark.parametrize("moment", ["before", "after_the_version_is_written"])
def test_a_run_whose_folder_is_withdrawn_publishes_nothing(store, tmp_path, monkeypatch, moment):
    tables, fitted = TableStore(paths := StorePaths(tmp_path)), fit(measured(20), "linear")
    (folder := RunFolder(paths, held := tables.add_input({}))).begin()
    save = IndexFiles.save
    if moment == "before":
        tables.delete_input(held)
    monkeypatch.setattr(IndexFiles, "save", lambda *arguments: (tables.delete_input(held), save(*arguments)))
    with pytest.raises(FileNotFoundError):
        store.publish("m", fitted.model, fitted.version, "job", folder.path)
    assert store.published_by("m", "job") is None and not list(tmp_path.rglob(model_files.WEIGHTS))


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        (model_files.WEIGHTS, lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (model_files.MANIFEST, lambda content: content.replace(b"south", b"sOuth"), "checksum"),
        (model_files.MANIFEST, lambda content: content[:100], "damaged"),
        (model_files.MANIFEST, lambda content: content.replace(b'"format":', b'"format":9'), "upgrade"),
    ],
)
def test_damage_is_an_error_for_that_version_alone(store, tmp_path, file, damage, message):
    publish(store, "a")
    path = tmp_path / "m/1" / file
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(CorruptStore, match=message):
        store.load(store.resolve("m@1"))
    assert publish(store, "b") == 2
    assert store.load(store.resolve("m"))[0].target.name == "y"


@pytest.mark.parametrize("failing", range(7))
def test_an_io_error_at_any_step_leaves_a_whole_model_or_none(store, monkeypatch, failing):
    steps, fsync = count(), os.fsync

    def unreliable(descriptor):
        if next(steps) == failing:
            raise OSError(errno.EIO, "I/O error")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", unreliable)
    with pytest.raises(OSError, match="I/O error"):
        publish(store, "a")
    version = publish(store, "a")
    assert [key.version for key in store.keys("m")] == [version]
    assert store.load(store.resolve("m"))[0].target.name == "y"


def test_a_checkpoint_outlives_its_worker_and_goes_with_the_job(tmp_path):
    tables = TableStore(StorePaths(tmp_path))
    held = tables.add_input({"table": table_of({"x": [1]})})
    tables.checkpoints(held).save({"step": np.array(7.0)})
    assert TableStore(StorePaths(tmp_path)).checkpoints(held).load() == {"step": 7}
    tables.delete_input(held)
    assert tables.checkpoints(held).load() == {}

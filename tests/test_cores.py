import pytest

from fitserve.cores import cgroup_quota, in_threads, pieces


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({}, None),
    ],
)
def test_a_containers_quota_is_read(tmp_path, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cgroup_quota(tmp_path) == expected


def test_pieces_cover_every_item_once_within_the_bytes():
    assert pieces(10, 100, 450) == [slice(0, 4), slice(4, 8), slice(8, 10)]
    assert pieces(2, 1000, 450) == [slice(0, 1), slice(1, 2)]


def test_nested_work_keeps_its_order_and_does_not_wait_for_the_pool():
    found = in_threads(lambda row: in_threads(lambda column: 10 * row + column, range(3)), range(50))
    assert found == [[10 * row + column for column in range(3)] for row in range(50)]

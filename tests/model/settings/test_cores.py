import pytest

from amr.model.settings import cores
from amr.model.settings.options import Options

V1 = "2:cpuacct,cpu:/docker/abc\n1:memory:/\n"


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/a/b\n", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        (
            V1,
            {"cpuacct,cpu/cpu.cfs_quota_us": "200000", "cpuacct,cpu/cpu.cfs_period_us": "100000"},
            2,
        ),
        (
            V1,
            {"cpuacct,cpu/cpu.cfs_quota_us": "-1", "cpuacct,cpu/cpu.cfs_period_us": "100000"},
            None,
        ),
        (None, {}, None),
    ],
)
def test_a_quota_is_read_from_either_version_of_cgroups(tmp_path, cgroup, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": cgroup} if cgroup else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.quota_cores(tmp_path) == expected


def test_the_default_workers_stay_within_the_quota(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    for quota, workers in ((2, 2), (64, 16), (None, 16)):
        monkeypatch.setattr(cores, "quota_cores", lambda quota=quota: quota)
        assert (Options().mappers, Options().reducers) == (workers, workers)

import os

import pytest

from prefork.process.cpus import usable_cpus

V1 = "30 25 0:26 {} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
V2 = "31 25 0:27 {} /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
OTHER_MOUNTS = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n21 20 0:5 / /odd\\040name rw - tmpfs  rw\n"


@pytest.fixture(autouse=True)
def six_of_eight_cpus(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _pid: set(range(6)))


@pytest.fixture(params=["v1", "v2"])
def machine(request, write, tmp_path):
    """Count CPUs for a process in /pod/app, given quotas by directory and the group at the top of the mount."""

    def count(quotas, top="/"):
        v1 = request.param == "v1"
        write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/pod/app\n" if v1 else "0::/pod/app\n")
        write("proc/self/mountinfo", OTHER_MOUNTS + (V1 if v1 else V2).format(top))
        for group, cpus in quotas.items():
            if v1:
                write(f"sys/fs/cgroup/cpu,cpuacct/{group}/cpu.cfs_quota_us", f"{int(cpus * 1e5) or -1}\n")
                write(f"sys/fs/cgroup/cpu,cpuacct/{group}/cpu.cfs_period_us", "100000\n")
            else:
                write(f"sys/fs/cgroup/{group}/cpu.max", f"{int(cpus * 1e5) or 'max'} 100000\n")
        return usable_cpus(tmp_path)

    return count


@pytest.mark.parametrize(
    ("quotas", "expected"),
    [
        ({"pod/app": 0.5}, (1, "the cgroup CPU quota is 0.5")),
        ({"pod/app": 1.5}, (2, "the cgroup CPU quota is 1.5")),
        ({"pod/app": 0}, (6, "CPU affinity allows 6 of 8 CPUs")),
        ({"pod/app": 7}, (6, "CPU affinity allows 6 of 8 CPUs")),
        ({"pod/app": 0, "pod": 3}, (3, "the cgroup CPU quota is 3")),
        ({"pod/app": 4, "pod": 2, "pod/sibling": 1}, (2, "the cgroup CPU quota is 2")),
    ],
)
def test_the_tightest_limit_counts(machine, quotas, expected):
    assert machine(quotas) == expected


def test_a_container_sees_its_own_group_at_the_top(machine):
    assert machine({".": 2}, top="/pod/app")[0] == 2


def test_without_cgroups_affinity_decides(tmp_path):
    assert usable_cpus(tmp_path)[0] == 6

"""What is particular to each store: files, locks and forks; servers that restart, fill up or evict."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import apsw
import pytest

from prefork.jobs import Queue, StoreError
from tests.jobs.support import Hand, RedisServer, free_port
from tests.support import until


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "jobs.db")


def python(code, *args, **options):
    return subprocess.Popen([sys.executable, "-c", code, *args], stdout=subprocess.PIPE, text=True, **options)


def test_a_newer_sqlite_format_is_refused(path):
    Queue(f"sqlite:///{path}").enqueue("a")
    apsw.Connection(path).pragma("user_version", 99)
    with pytest.raises(StoreError, match=r"format 99.*Upgrade"):
        Queue(f"sqlite:///{path}").enqueue("a")


def test_somebody_elses_database_is_left_alone(path):
    db = apsw.Connection(path)
    db.execute("CREATE TABLE users (name)")
    with pytest.raises(StoreError, match="some other database"):
        Queue(f"sqlite:///{path}").enqueue("a")
    assert db.pragma("journal_mode") == "delete"


def test_a_path_that_is_not_utf8_is_refused():
    with pytest.raises(StoreError, match="UTF-8"):
        Queue(os.fsdecode(b"sqlite:///caf\xe9/jobs.db"))


def test_a_missing_directory_is_named_and_can_be_mended(tmp_path):
    queue = Queue(f"sqlite:///{tmp_path}/later/jobs.db")
    with pytest.raises(StoreError, match=r"later/jobs\.db.*directory"):
        queue.enqueue("a")
    (tmp_path / "later").mkdir()
    assert queue.enqueue("a").state == "queued"


def test_enqueue_syncs_the_log_that_holds_its_job_even_in_a_linked_backup(path, tmp_path, monkeypatch):
    Queue(f"sqlite:///{path}").enqueue("a")
    apsw.Connection(path).execute("VACUUM INTO ?", (f"{tmp_path}/copy.db",))
    (tmp_path / "link.db").symlink_to("copy.db")
    synced = []
    monkeypatch.setattr(os, "fdatasync", lambda fd: synced.append(os.pread(fd, 1 << 20, 0)))
    job = Queue(f"sqlite:///{tmp_path}/link.db").enqueue("a")
    assert [job.id.encode() in log for log in synced] == [True]


def test_the_wake_up_pipe_is_as_accessible_as_the_database(path):
    Queue(f"sqlite:///{path}").counts()
    os.chmod(path, 0o660)
    Queue(f"sqlite:///{path}").enqueue("a")
    assert os.stat(f"{path}-bell").st_mode & 0o777 == 0o660


def test_enqueue_gives_up_on_a_lock_that_is_never_released(path, monkeypatch):
    monkeypatch.setattr("prefork.jobs.stores.sqlite.file.LOCK_TIMEOUT", 0.05)
    queue = Queue(f"sqlite:///{path}")
    job = queue.enqueue("a")
    holder = apsw.Connection(path)
    holder.execute("BEGIN IMMEDIATE")
    with pytest.raises(StoreError, match="write lock"):
        queue.enqueue("a")
    assert queue.get(job.id) == job
    holder.close()
    queue.enqueue("a")
    assert queue.counts()["queued"] == 2


def test_with_no_room_to_write_enqueue_raises_and_later_works_again(path):
    code = """if True:
        import resource, sys
        from prefork.jobs import Queue, StoreError
        queue, stored = Queue("sqlite:///" + sys.argv[1]), 0
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, -1))
        try:
            while True:
                queue.enqueue("a", "x" * 20_000)
                stored += 1
        except StoreError:
            resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        queue.enqueue("a")
        print(stored + 1)"""
    stored = int(python(code, path).communicate()[0])
    assert Queue(f"sqlite:///{path}").counts()["queued"] == stored > 1
    assert apsw.Connection(path).pragma("integrity_check") == "ok"


def test_eight_processes_can_create_one_store_together(url):
    code = """if True:
        import sys
        from prefork.jobs import Queue
        queue = Queue(sys.argv[1])
        queue.store
        print(flush=True)
        sys.stdin.read()
        print(*(queue.enqueue("a").id for _ in range(25)))"""
    gate, release = os.pipe()
    producers = [python(code, url, stdin=gate) for _ in range(8)]
    for producer in producers:
        producer.stdout.readline()
    os.close(release)
    os.close(gate)
    ids = [job_id for producer in producers for job_id in producer.communicate()[0].split()]
    assert len(Queue(url).get_many(ids)) == 200


def test_no_commit_is_lost_when_a_busy_process_forks(url):
    code = """if True:
        import os, sys, threading
        from prefork.jobs import Queue
        queue = Queue(sys.argv[1])
        def produce(count):
            for _ in range(count):
                os.write(1, queue.enqueue("a").id.encode() + b"\\n")
        produce(1)
        thread = threading.Thread(target=produce, args=(100,))
        thread.start()
        for _ in range(10):
            if not os.fork():
                produce(10)
                os._exit(0)
        thread.join()
        queue.close()"""
    ids = python(code, url).communicate()[0].split()
    assert len(Queue(url).get_many(ids)) == 201


def test_a_newer_redis_format_is_refused(own_redis):
    own_redis.client.set("prefork:{jobs}:format", 99)
    with pytest.raises(StoreError, match=r"format 99.*Upgrade"):
        Queue(own_redis.url).enqueue("a")


def test_a_redis_that_may_evict_jobs_is_refused(own_redis):
    own_redis.client.config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(StoreError, match=r"allkeys-lru.*noeviction"):
        Queue(own_redis.url).enqueue("a")


def test_a_full_redis_refuses_new_jobs_whole_and_still_lets_old_ones_go(own_redis):
    queue = Queue(own_redis.url)
    job = queue.enqueue("a")
    own_redis.client.config_set("maxmemory", 1)
    with pytest.raises(StoreError, match="memory"):
        queue.enqueue("a")
    assert list(Queue(own_redis.url).jobs()) == [job]
    assert job.remove()


def test_enqueue_raises_while_redis_is_down_and_needs_no_second_try_afterwards(own_redis):
    queue, bystander = Queue(own_redis.url), Queue(own_redis.url)
    jobs = [queue.enqueue("a"), bystander.enqueue("a")]
    own_redis.kill()
    with pytest.raises(StoreError, match=str(own_redis.port)):
        queue.enqueue("a")
    own_redis.start()
    jobs += [queue.enqueue("a"), bystander.enqueue("a")]
    assert list(queue.jobs()) == jobs[::-1]


def test_enqueue_gives_up_on_a_redis_that_has_stopped_answering(own_redis):
    queue = Queue(f"{own_redis.url}?socket_timeout=0.3")
    first = queue.enqueue("a")
    own_redis.client.client_pause(60_000, all=False)
    with pytest.raises(StoreError, match="did not answer in time"):
        queue.enqueue("b")
    own_redis.client.client_unpause()
    assert queue.get(first.id).task == "a"


def test_a_wrong_password_is_not_repeated_in_the_error(own_redis):
    with pytest.raises(StoreError) as refusal:
        Queue(f"redis://me:hunter2@127.0.0.1:{own_redis.port}").enqueue("a")
    assert "hunter2" not in str(refusal.value)


def test_a_full_redis_still_lets_workers_and_keepers_work_it_off(own_redis):
    queue = Queue(own_redis.url)
    hand, jobs = Hand(queue), queue.named("a").enqueue_many([()] * 2)
    own_redis.client.config_set("maxmemory", 1)
    queue.store.renew([hand.lease])
    hand.complete()
    assert jobs[1].cancel()
    queue.store.tidy(0, 1)
    assert list(queue.jobs()) == []


def test_a_redis_user_who_may_not_ask_for_info_gets_a_warning(own_redis, caplog):
    own_redis.client.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-@dangerous")
    queue = Queue(f"redis://app:pw@127.0.0.1:{own_redis.port}")
    assert queue.enqueue("a").id == Hand(queue).complete()
    assert "does not allow INFO" in caplog.text


@pytest.fixture
def cluster(tmp_path_factory):
    """The node that has all slots, and one that has none."""

    def node():
        bus = str(free_port())
        return RedisServer(
            tmp_path_factory.mktemp("node"), "--cluster-enabled", "yes", "--cluster-port", bus
        ), bus

    (owner, bus), (other, _) = node(), node()
    with owner, other:
        owner.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        other.client.execute_command("CLUSTER", "MEET", "127.0.0.1", owner.port, bus)
        until(lambda: all(b"state:ok" in n.client.execute_command("CLUSTER", "INFO") for n in (owner, other)))
        yield owner, other


def test_on_a_redis_cluster_any_node_leads_to_the_queue_even_once_it_is_down(cluster):
    owner, other = cluster
    queue = Queue(other.url)
    job = queue.named("a").options(unique="k").enqueue()
    other.kill()
    queue.close()
    assert queue.get(job.id) == job
    assert Queue(f"{other.url}?node=127.0.0.1:{owner.port}").get(job.id).cancel()


def test_an_enqueue_waits_while_a_cluster_moves_the_queue_and_then_follows_it(cluster):
    owner, other = cluster
    queue = Queue(owner.url)
    first = queue.enqueue("a")
    old, new = owner.client.execute_command, other.client.execute_command
    slot, source, target = old("CLUSTER", "KEYSLOT", "jobs"), old("CLUSTER", "MYID"), new("CLUSTER", "MYID")
    new("CLUSTER", "SETSLOT", slot, "IMPORTING", source)
    old("CLUSTER", "SETSLOT", slot, "MIGRATING", target)
    with ThreadPoolExecutor() as thread:
        second = thread.submit(queue.enqueue, "a")
        until(lambda: "errorstat_ASK" in owner.client.info("errorstats"))
        for key in old("CLUSTER", "GETKEYSINSLOT", slot, 1000):
            old("MIGRATE", "127.0.0.1", other.port, key, 0, 5000)
        for node in (new, old):
            node("CLUSTER", "SETSLOT", slot, "NODE", target)
        assert [second.result(), first] == list(queue.jobs())


def test_a_worker_that_connects_to_the_wrong_node_in_order_to_sleep_is_only_woken(cluster):
    owner, other = cluster
    queue = Queue(other.url)
    queue.store.wait(0.01, 0)
    assert queue.enqueue("a") == next(Queue(owner.url).jobs())

"""A Django project with no glue, on a real PostgreSQL."""

import os
import shutil
import subprocess
import sys
import tempfile
from glob import glob
from importlib.util import find_spec

import pytest

from tests.jobs.support import free_port, on_sqlite
from tests.support import GUARD, need

TASKS = "django.tasks" if find_spec("django.tasks") else "django_tasks"


class Postgres:
    def __init__(self, directory):
        self.port = free_port()
        self._directory = directory
        self._bin = os.path.dirname(need(max(glob("/usr/lib/postgresql/*/bin/pg_ctl"), default="pg_ctl")))
        self._user = "postgres" if os.geteuid() == 0 else None  # It will not run as root.
        if self._user:
            shutil.chown(directory, self._user)
        self._run("initdb", "-A", "trust", "-N", "-U", "postgres")

    def control(self, action):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._directory} -F"
        self._run("pg_ctl", action, "-w", "-l", f"{self._directory}/log", "-o", options)

    def _run(self, program, *arguments):
        command = [f"{self._bin}/{program}", "-D", f"{self._directory}/data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._directory, check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def postgres():
    with tempfile.TemporaryDirectory() as directory:
        server = Postgres(directory)
        server.control("start")
        yield server
        server.control("stop")


@pytest.fixture
def project(postgres, write):
    write(
        "settings.py",
        f"""
        INSTALLED_APPS = ["django.contrib.contenttypes", "shop"]
        DATABASES = {{"default": {{
            "ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "postgres",
            "HOST": "127.0.0.1", "PORT": {postgres.port}, "CONN_MAX_AGE": 600,
        }}}}
        TASKS = {{"default": {{"BACKEND": "prefork.jobs.django.backend.Backend"}}}}
        """,
    )
    write("shop/__init__.py", "")
    write(
        "shop/tasks.py",
        f"""
        from asgiref.sync import sync_to_async
        from django.contrib.contenttypes.models import ContentType  # This needs Django to be set up.
        from django.db import connection
        from {TASKS} import task
        from prefork.jobs.django import queue

        @queue.task
        def backend_pid():
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_backend_pid()")
                return cursor.fetchone()[0]

        @queue.task
        async def abackend_pid():
            return await sync_to_async(backend_pid.function)()

        @queue.task
        def echo(text):
            return text

        @task(takes_context=True, priority=5)
        def divide(context, a, b):
            return [a / b, context.attempt]

        @task
        async def later():
            return "awaited"
        """,
    )
    return {"DJANGO_SETTINGS_MODULE": "settings"}


@pytest.fixture
def shell(launch, project, url):
    def shell(code):
        prelude = "import django, time; django.setup(); from shop.tasks import *\nif True:"
        client = launch(
            "-c", prelude + code, command=[sys.executable], env=project | {"PREFORK_JOBS_URL": url}
        )
        assert client.wait() == 0

    return shell


@on_sqlite
@pytest.mark.parametrize("flags", [["--preload"], ["--threads", "2"]], ids=str)
def test_workers_find_each_apps_tasks_and_outlive_a_restart_of_the_database(
    queue, work, project, postgres, flags
):
    work(*flags, app="prefork.jobs.django:queue", **project)

    def pids():
        return [queue.enqueue(task).wait(GUARD) for task in ("backend_pid", "backend_pid", "abackend_pid")]

    before = pids()
    assert before[0] == before[1], "CONN_MAX_AGE is honoured"
    postgres.control("restart")
    assert not set(before) & set(pids())


@on_sqlite
def test_enqueue_on_commit_waits_for_the_commit_and_a_rollback_drops_it(queue, shell):
    shell("""
        from django.db import transaction
        with transaction.atomic():
            echo.enqueue_on_commit("committed")
            with transaction.atomic():
                echo.enqueue_on_commit("rolled back")
                transaction.set_rollback(True)
            assert not list(queue.jobs())
        echo.enqueue_on_commit("outside")
    """)
    assert [job.args for job in queue.jobs()] == [["outside"], ["committed"]]


@on_sqlite
def test_inline_jobs_use_the_tests_own_connection_however_they_are_enqueued(shell):
    shell("""
        from asgiref.sync import async_to_sync
        with queue.inline():
            for each in (backend_pid, abackend_pid):
                assert each.enqueue().wait() == async_to_sync(each.aenqueue)().wait() == backend_pid()
    """)


@on_sqlite
def test_djangos_own_tasks_run_on_the_queue(queue, work, project, shell):
    work(app="prefork.jobs.django:queue", **project)
    shell("""
        from datetime import timedelta
        from django.utils import timezone
        good, bad, awaited = divide.enqueue(6, b=3), divide.enqueue(1, 0), later.enqueue()
        deferred = later.using(run_after=timezone.now() + timedelta(hours=1)).enqueue()
        for result in (good, bad, awaited):
            while not result.is_finished:
                time.sleep(0.01)
                result.refresh()
        assert (good.return_value, good.attempts, awaited.return_value) == ([2, 1], 1, "awaited")
        assert (bad.status, bad.errors[0].exception_class) == ("FAILED", ZeroDivisionError)
        assert later.get_result(deferred.id).status == "READY"
    """)
    assert {(job.task, job.priority) for job in queue.jobs()} == {
        ("shop.tasks.divide", -5),
        ("shop.tasks.later", 0),
    }

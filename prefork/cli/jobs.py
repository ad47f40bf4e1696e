"""`prefork jobs`: look at and change jobs, straight in the store, so no server need be running.

Whatever comes from a job is printed as text, with control characters escaped.
"""

import functools
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import click

from prefork.cli.remote import Remote
from prefork.config import sources
from prefork.errors import PreforkError
from prefork.jobs import STATES, Job, Queue, State, summary
from prefork.jobs.model import Action
from prefork.jobs.stores import sqlite_path
from prefork.process import rendezvous

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_task_option = click.option("--task", metavar="NAME", help="Only jobs of this task.")
_search_option = click.option(
    "--search", metavar="TEXT", help="Only jobs with this in their call, result or error."
)


@click.group()
def jobs() -> None:
    """Look at and change background jobs."""


def _command(name: str, *, creates: bool = False) -> Callable[[Callable[..., None]], click.Command]:
    """A subcommand whose first parameter is the queue."""

    def declare(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def run(spec: str | None, url: str | None, control: str | None, **options: Any) -> None:
            queue = _find_queue(spec, url, control)
            path = sqlite_path(queue.url)
            if path and not creates and not os.path.exists(path):
                raise PreforkError(f"There are no jobs at {path}. Name the queue with --jobs or --url.")
            function(queue, **options)

        command = jobs.command(name)(run)
        command.params += [
            click.Option(["--jobs", "spec"], metavar="MODULE:NAME", help="Import the queue from here."),
            click.Option(
                ["--url"], metavar="URL", help="The store, if you would rather not import the queue."
            ),
            click.Option(
                ["--control"], metavar="PATH", envvar="PREFORK_CONTROL", help="Use this server's store."
            ),
        ]
        return command

    return declare


def _find_queue(spec: str | None, url: str | None, control: str | None) -> Queue:
    if not spec:
        if url := url or (
            _store_at(control) if control else os.environ.get("PREFORK_JOBS_URL") or _store_here()
        ):
            return Queue(url)
        settings = sources.load({})
        os.chdir(settings.chdir or ".")
        spec = settings.jobs
    if not spec:
        return Queue()
    from prefork.worker.job import load as load_queue

    sys.path.insert(0, os.getcwd())
    return load_queue(spec)


def _store_at(control: str) -> str:
    try:
        store: str | None = Remote(control).ask("status")["status"]["jobs"]
    except OSError as error:
        raise PreforkError(f"Cannot reach {control} (--control): {error.strerror or error}.") from None
    if not store:
        raise PreforkError(f"The server at {control} runs no jobs.")
    return store


def _store_here() -> str | None:
    """That of this user's servers which were started from this directory."""
    stores = set()
    for entry in rendezvous.entries():
        with suppress(OSError):
            if entry.belongs_to(rendezvous.typed_directory()):
                server = Remote(entry.address)
                stores.add(server.ask("status")["status"]["jobs"] if server.uid == os.geteuid() else None)
    if len(found := sorted(filter(None, stores))) > 1:
        raise PreforkError(f"Several queues run from here. Choose one with --url: {', '.join(found)}")
    return found[0] if found else None


@_command("list")
@click.option("--state", type=click.Choice(STATES), help="Only jobs in this state.")
@_task_option
@_search_option
@click.option("-n", "--limit", type=click.IntRange(0), default=20, show_default=True, help="0 for all.")
@_json_option
def list_jobs(
    queue: Queue, state: State | None, task: str | None, search: str | None, limit: int, as_json: bool
) -> None:
    """List jobs, newest first."""
    found = islice(queue.jobs(state, task=task, search=search), limit or None)
    if as_json:
        click.echo(json.dumps([job.details() for job in found]))
        return
    rows = [
        (
            job.id,
            job.state,
            f"{job.attempts}/{job.max_attempts}",
            _age(job.created_at),
            summary.call(job, 30),
            (f"{job.progress:.0f}% " if job.state == "active" else "") + summary.note(job, 50),
        )
        for job in found
    ]
    if rows:
        _table([("ID", "STATE", "TRIES", "AGE", "CALL", "NOTE"), *rows])
    else:
        click.echo("No jobs match.")


@_command("show")
@click.argument("job_id", metavar="ID")
@_json_option
def show(queue: Queue, job_id: str, as_json: bool) -> None:
    """Show a job with its log and traceback."""
    job = _get(queue, job_id)
    details, log = job.details(), job.log()
    if waiting := queue.waiting_for(job).get(job.id):
        details["waiting_for"] = " ".join([waiting.text, *waiting.jobs[:3]])
    if as_json:
        click.echo(json.dumps(details | {"log": log}))
        return
    traceback = details.pop("traceback")
    _table((name, _spell(name, value)) for name, value in details.items() if value not in (None, [], {}))
    for heading, lines in (("Log", log), ("Traceback", traceback.splitlines() if traceback else [])):
        if lines:
            click.echo(f"\n{heading}:")
            click.echo("\n".join(f"  {_printable(line)}" for line in lines))


@_command("enqueue", creates=True)
@click.argument("task")
@click.argument("arguments", nargs=-1, metavar="[JSON]...")
@click.option("--priority", default=None, help="low, normal, medium, high, critical or a number.")
@click.option("--delay", metavar="SECONDS", type=click.FloatRange(0), help="Wait this long first.")
@click.option("--wait", is_flag=True, help="Wait for the job and print its result.")
def enqueue(
    queue: Queue, task: str, arguments: Sequence[str], priority: str | None, delay: float | None, wait: bool
) -> None:
    """Add a job and print its id. Each argument is a JSON value."""
    chosen = queue.named(task)
    if priority is not None:
        chosen = chosen.options(
            priority=int(priority) if priority.removeprefix("-").isdecimal() else priority
        )
    if delay is not None:
        chosen = chosen.options(delay=delay)
    job = chosen.enqueue(*map(_parse, arguments))
    click.echo(job.id, err=wait)
    if wait:
        click.echo(json.dumps(job.wait()))


def _changer(name: Action, done: str, effect: str) -> None:
    @_command(name)
    @click.argument("ids", nargs=-1, metavar="[ID]...")
    @click.option("--state", type=click.Choice(STATES), help="Every job in this state, in place of ids.")
    @_task_option
    @_search_option
    def change(
        queue: Queue, ids: Sequence[str], state: State | None, task: str | None, search: str | None
    ) -> None:
        if bool(ids) == bool(state) or ((task or search) and not state):
            raise click.UsageError("Give either ids, or --state with an optional --task and --search.")
        chosen = [_get(queue, job_id) for job_id in ids]
        count = queue.apply(name, ids) if ids else queue.select(state, task=task, search=search).apply(name)
        click.echo(f"{done} {count:,} job{'' if count == 1 else 's'}.")
        if count < len(set(ids)):
            states = ", ".join(sorted({job.state for job in chosen}))
            raise PreforkError(f"Not every job could be {done.lower()} (found: {states}). {effect}")

    change.help = effect


_changer("retry", "Retried", "Queue finished or delayed jobs now, if their unique key is free.")
_changer("cancel", "Cancelled", "Cancel unfinished jobs, killing those that are running.")
_changer("remove", "Removed", "Delete jobs and their logs, killing those that are running.")


@_command("pause")
@click.argument("task", required=False)
def pause(queue: Queue, task: str | None) -> None:
    """Start no more jobs, of one task or of any."""
    queue.pause(task)
    if task and task not in {*queue.tasks, *queue.live_tasks(), *queue.counts_by_task()}:
        click.echo(f"Warning: no job or live worker has a task called {_printable(task)}.", err=True)
    _show_paused(queue)


@_command("resume")
@click.argument("task", required=False)
def resume(queue: Queue, task: str | None) -> None:
    """Undo a pause."""
    queue.resume(task)
    _show_paused(queue)


@_command("stats")
@_json_option
def stats(queue: Queue, as_json: bool) -> None:
    """Count jobs by task and state."""
    facts = queue.stats()
    if as_json:
        click.echo(json.dumps(facts))
        return
    counts, minute = [*facts["tasks"].items(), ("(all)", facts["counts"])], facts["last_minute"]
    rows = [(name, *(f"{n:,}" for n in row.values())) for name, row in counts]
    _table([("TASK", *map(str.upper, STATES)), *rows], numeric=True)
    click.echo(f"\nStore: {queue.location}\nWorkers: {len(facts['workers'])}")
    click.echo(f"Last minute: {minute['complete']:,} complete, {minute['failed']:,} failed")
    for task, count in facts["no_worker"].items():
        click.echo(f"No worker has the task {_printable(task)}: {count:,} waiting")
    _show_paused(queue)


@_command("schedules")
@_json_option
def schedules(queue: Queue, as_json: bool) -> None:
    """List the periodic tasks, with their next and last runs."""
    found = queue.schedules()
    if as_json:
        click.echo(json.dumps([each._asdict() for each in found]))
        return
    rows = [
        (
            each.task,
            f"{each.cron} ({each.timezone})" if each.cron else f"every {each.every:g} s",
            _spell("next_at", each.next_at),
            _spell("last_at", each.last_at) if each.last_at else "",
            each.last_job or "",
        )
        for each in found
    ]
    _table([("TASK", "WHEN", "NEXT", "LAST", "LAST JOB"), *rows])


@_command("failures")
@_task_option
@_json_option
def failures(queue: Queue, task: str | None, as_json: bool) -> None:
    """Group the latest failed jobs by their errors."""
    groups = queue.failures(task)
    if as_json:
        click.echo(json.dumps([each._asdict() for each in groups]))
        return
    rows = [
        (f"{each.jobs:,}", each.task, _age(each.last_at), each.newest, each.error[:80]) for each in groups
    ]
    _table([("JOBS", "TASK", "LAST", "NEWEST", "ERROR"), *rows])


@_command("events")
@_json_option
def events(queue: Queue, as_json: bool) -> None:
    """Print what happens to jobs, as it happens."""
    feed = queue.events()
    click.echo(f"Following {queue.location}", err=True)
    for event in feed:
        line = f"{time.strftime('%H:%M:%S')}  {event.name:9}  {event.job_id}  {event.task}"
        click.echo(json.dumps(event._asdict()) if as_json else line)


def _get(queue: Queue, job_id: str) -> Job[Any]:
    job = queue.get(job_id)
    if job is None:
        raise PreforkError(f"There is no job {job_id!r} in {queue.location}. See 'prefork jobs list'.")
    return job


def _parse(argument: str) -> Any:
    try:
        return json.loads(argument)
    except ValueError:
        raise PreforkError(f"{argument!r} is not JSON. For text, write '{json.dumps(argument)}'.") from None


def _show_paused(queue: Queue) -> None:
    names = ["the whole queue" if name == "*" else name for name in queue.paused()]
    click.echo(f"Paused: {', '.join(names) or 'nothing'}")


def _spell(name: str, value: Any) -> str:
    if name.endswith("_at"):
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(value))
    return json.dumps(value, ensure_ascii=False) if name in ("args", "kwargs", "result") else str(value)


def _age(since: float) -> str:
    seconds = max(0, time.time() - since)
    size, unit = next(
        (s, u) for s, u in ((86400, "d"), (3600, "h"), (60, "m"), (1, "s")) if seconds >= s or s == 1
    )
    return f"{seconds // size:.0f}{unit}"


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _table(rows: Iterable[Sequence[str]], *, numeric: bool = False) -> None:
    """Never wrapped or cut to fit the terminal, so that an id can be copied or piped."""
    cells = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pad = str.rjust if numeric else str.ljust
    for first, *rest in cells:
        click.echo("  ".join([first.ljust(widths[0]), *map(pad, rest, widths[1:])]).rstrip())

"""Run by the release that wrote format 1: `python format1.py URL EXTRA`. See test_upgrade.py.

It leaves jobs in every state, and prints them. Then, with its connections still open, it waits for a line,
tries everything that a producer, worker or keeper does, and prints what came of each.
"""

import json
import sys

import redis

from prefork.jobs import Queue, StoreError, rules
from prefork.jobs.model import Demand, Lease

if not hasattr(redis.Connection, "_get_socket"):  # That release needs it, and not every redis-py has it.
    redis.Connection._get_socket = lambda self: self._sock

queue = Queue(sys.argv[1])
lease = Lease("elsewhere:1:old", "other", 0.5)


@queue.task(name="quick")
def quick(name, seconds=0):
    pass


def claim(token):
    return queue.store.exchange([], Demand(lease, token, 1, [], {"quick": 1})).claims[0]


quick.enqueue("complete")
done = claim("a")
queue.store.append_log(done, "A line", 10)
queue.store.exchange([rules.succeeded(done, '{"é":1}')])
quick.enqueue("failed")
queue.store.exchange([rules.failed(claim("b"), "Boom", "Trace")])
quick.options(attempts=3, backoff=3600).enqueue("retrying")
queue.store.exchange([rules.failed(claim("c"), "Boom")])
quick.enqueue("cancelled").cancel()
quick.options(attempts=1).enqueue("active")
active = claim("d")
queue.store.report(active, 12.5, "Reading")
quick.enqueue("queued")
quick.options(priority="high", timeout=30, unique=True).enqueue("unique")
quick.options(delay=3600).enqueue("delayed")
queue.pause("paused")
print(json.dumps([job.details() | {"log": job.log()} for job in queue.jobs()]))
queue.named("paused").enqueue_many([()] * int(sys.argv[2]))
print("ready", flush=True)

if sys.stdin.readline():
    for step in (
        lambda: queue.store.exchange([rules.succeeded(active, "1")]),
        lambda: claim("e"),
        lambda: queue.store.renew([lease]),
        lambda: queue.store.tidy(0, 1),
        lambda: queue.store.append_log(active, "Late", 10),
        lambda: queue.cancel(active.id),
        lambda: quick.enqueue("late"),
    ):
        try:
            step()
            print("It worked")
        except StoreError as error:
            print(error)

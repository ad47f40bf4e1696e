"""A mail queue: the master makes a job on a timer, and four workers take them: `python examples/mail.py`.

Watch it at http://127.0.0.1:9000/, or with `prefork jobs stats`. No mail is really sent.
"""

import itertools
import os
import random
import time

from prefork import Cluster
from prefork.jobs import Backoff, Queue, current_job

queue = Queue(keep_at_most=5000)

STEPS = ["Rendering", "Connecting", "Sending", "Waiting for the receipt"]
LETTERS = {"Welcome aboard": "normal", "Reset your password": "high", "This week's digest": "low"}


@queue.task(attempts=3, backoff=Backoff.exponential(2), timeout=30)
def send_mail(to: str, subject: str) -> str:
    job = current_job()
    for done, step in enumerate(STEPS):
        job.progress(done, len(STEPS), step)
        job.log("Attempt %d: %s", job.attempt, step)
        time.sleep(random.uniform(0.1, 0.4))
    if to.endswith(".invalid"):
        raise LookupError(f"no mail server for {to}")
    if random.random() < 0.1:
        raise ConnectionError("the mail server is busy")
    return "delivered"


def main() -> None:
    cluster = Cluster(jobs="mail:queue", workers=4, admin=os.environ.get("PREFORK_ADMIN", "127.0.0.1:9000"))
    numbers = itertools.count(1)

    def write_letter() -> None:
        number = next(numbers)
        to = f"user{number}@example.{'invalid' if number % 15 == 1 else 'com'}"
        subject, priority = random.choice(list(LETTERS.items()))
        send_mail.options(priority=priority).enqueue(to, subject)

    cluster.every(0.35, write_letter)
    cluster.run()


if __name__ == "__main__":
    main()

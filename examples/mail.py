"""A mail queue: a periodic job writes letters, and four workers send them: `python examples/mail.py`.

Watch it at http://127.0.0.1:9000/, or with `prefork jobs stats`. No mail is really sent.
"""

import os
import random
import time

from prefork import Cluster
from prefork.jobs import Backoff, Queue, current_job

queue = Queue(keep_at_most=5000)

STEPS = ["Rendering", "Connecting", "Sending", "Waiting for the receipt"]
LETTERS = {"Welcome aboard": "normal", "Reset your password": "high", "This week's digest": "low"}


@queue.task(attempts=3, retry_on=ConnectionError, backoff=Backoff.exponential(2), timeout=30, rate="10/s")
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


@queue.task(every=2)
def write_letters() -> None:
    for domain in ("com", "org", "net", "edu", "invalid" if random.random() < 0.4 else "com"):
        subject, priority = random.choice(list(LETTERS.items()))
        send_mail.options(priority=priority).enqueue(
            f"user{random.randrange(1000)}@example.{domain}", subject
        )


if __name__ == "__main__":
    admin = os.environ.get("PREFORK_ADMIN", "127.0.0.1:9000")
    Cluster(jobs="mail:queue", workers=4, threads=2, admin=admin).run()

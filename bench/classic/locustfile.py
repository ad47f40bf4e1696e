"""Users who ask for / without pause. `python -m bench classic --locust` runs it headless; or, with a server up:

locust -f bench/classic/locustfile.py --host http://127.0.0.1:8000
"""

from locust import FastHttpUser, task


class Visitor(FastHttpUser):
    max_retries = 0

    @task
    def hello(self) -> None:
        self.client.get("/")

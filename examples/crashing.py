"""The counting handler, but one request in twenty takes its process down. The log shows each replacement.

prefork serve examples.crashing:handler
for i in $(seq 100); do curl localhost:8000; done
"""

import os
import random

from examples import counting


def handler(request: object) -> str:
    if random.random() < 0.05:
        os._exit(1)
    return counting.handler(request)

import os

import pytest

from tests.ops.support import NOBODY, as_ordinary_user
from tests.support import PREFORK


@pytest.fixture
def ordinary(tmp_path):
    """The `prefork` command as a user with 1,024 descriptors, who owns the test's directory."""
    if os.geteuid() == 0:
        os.chown(tmp_path, NOBODY, NOBODY)
    return [*as_ordinary_user(), *PREFORK]


@pytest.fixture(params=["root", "user"])
def anyone(request):
    """The `prefork` command as each kind of user. Root escapes some of the kernel's limits."""
    if request.param == "user":
        return request.getfixturevalue("ordinary")
    if os.geteuid() != 0:
        pytest.skip("the tests are not running as root")
    return PREFORK


@pytest.fixture
def gate(tmp_path):
    """The path of a request that holds its worker until `gate.open()`."""

    class Gate:
        def __init__(self, fifo):
            os.mkfifo(fifo)
            fifo.chmod(0o666)
            self.path = f"/gate?fifo={fifo}&note=gated"
            self.fd = os.open(fifo, os.O_RDWR)

        def open(self):
            os.write(self.fd, b"x" * 65536)

    made = Gate(tmp_path / "gate")
    yield made
    os.close(made.fd)

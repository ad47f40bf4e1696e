import pytest

from tests.proxy.support import Backend, tell_address


@pytest.fixture
def backend():
    made = []

    def make(script=tell_address, listening=True):
        made.append(each := Backend(script))
        return each.listen() if listening else each

    yield make
    for each in made:
        each.close()


@pytest.fixture
def proxy(launch):
    def start(*flags, workers=1, **options):
        return launch(
            "proxy", "--bind", "127.0.0.1:0", "--workers", workers, *flags, **options
        ).wait_listening()

    return start

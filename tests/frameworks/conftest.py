import os
import subprocess
import sys

import pytest

from tests.support import APPS

DJANGO = {"DJANGO_SETTINGS_MODULE": "examples.django_notes.settings"}
_SET_UP = """
import django
from django.core.management import call_command
django.setup()
call_command("migrate", run_syncdb=True)
call_command("collectstatic")
django.contrib.auth.get_user_model().objects.create_superuser("admin", password="open sesame")
"""
_EXAMPLES = {
    "flask": ["examples.flask_notes:app", "--threads", 2],
    "flask validated": ["frameworks:flask", "--interface", "wsgi"],
    "django wsgi": ["examples.django_notes.wsgi:application", "--threads", 2],
    "django asgi": ["examples.django_notes.asgi:application"],
    "fastapi": ["examples.fastapi_notes:app"],
}


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A directory in which the Django example has been set up."""
    directory = tmp_path_factory.mktemp("django")
    env = os.environ | DJANGO | {"PYTHONPATH": str(APPS.parent.parent)}
    subprocess.run([sys.executable, "-c", _SET_UP], cwd=directory, env=env, check=True)
    return directory


@pytest.fixture(scope="module", params=_EXAMPLES)
def example(request, serve_for_module, project):
    flags = (*_EXAMPLES[request.param], "--static", "/static=staticfiles")
    server = serve_for_module(*flags, cwd=project, env=DJANGO)
    server.name = request.param
    yield server
    assert server.stop() == 0
    assert "Traceback" not in server.log and "WSGIWarning" not in server.log

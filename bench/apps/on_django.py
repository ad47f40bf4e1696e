"""A JSON endpoint in Django, with no middleware."""

# mypy: disable-error-code="import-untyped"

import os
import time

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path


def item(request: HttpRequest, number: int) -> JsonResponse:
    return JsonResponse({"id": number, "name": "Widget", "tags": ["a", "b"]})


def pid(request: HttpRequest) -> HttpResponse:
    time.sleep(0.01)
    return HttpResponse(str(os.getpid()))


settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["localhost"])
urlpatterns = [path("items/<int:number>", item), path("pid", pid)]
wsgi, asgi = get_wsgi_application(), get_asgi_application()

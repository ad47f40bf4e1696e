"""A JSON endpoint in Django, with no middleware."""

# mypy: disable-error-code="import-untyped"

import json
import os
import time

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path

from bench.apps import NO_ID, item, marks


def view(request: HttpRequest, number: int) -> JsonResponse:
    tag = request.META.get("HTTP_X_REQUEST_ID", NO_ID)
    order = json.loads(request.body) if request.method == "POST" else None
    return JsonResponse(item(number, tag, request.META["REMOTE_ADDR"], order), headers=marks(tag))


def pid(request: HttpRequest) -> HttpResponse:
    time.sleep(0.01)
    return HttpResponse(str(os.getpid()))


settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["localhost"])
urlpatterns = [path("items/<int:number>", view), path("pid", pid)]
wsgi = get_wsgi_application()

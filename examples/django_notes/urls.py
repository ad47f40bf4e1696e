# mypy: disable-error-code="import-untyped, untyped-decorator"
"""The views. Those for curl are exempt from CSRF checks; the admin is not."""

import asyncio
import hashlib
import itertools
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path

from django.contrib import admin
from django.core.handlers.asgi import ASGIRequest
from django.http import FileResponse, HttpRequest, JsonResponse, StreamingHttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

from examples.django_notes.models import Note

admin.site.register(Note)


@csrf_exempt
def greet(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"greeting": f"Hello, {request.POST.get('name', 'stranger')}"})


@csrf_exempt
def notes(request: HttpRequest) -> JsonResponse:
    if request.method == "POST":
        Note.objects.create(text=request.body.decode())
    return JsonResponse({"notes": [note.text for note in Note.objects.order_by("id")]})


async def count(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"count": await Note.objects.acount()})


@csrf_exempt
def upload(request: HttpRequest) -> JsonResponse:
    file = request.FILES["file"]
    return JsonResponse({"name": file.name, "sha256": hashlib.file_digest(file, "sha256").hexdigest()})


def stream(request: HttpRequest, lines: Iterable[str], kind: str, pause: float = 0) -> StreamingHttpResponse:
    """Django streams a plain iterator only under WSGI, and an asynchronous one only under ASGI."""

    def plainly() -> Iterator[str]:
        for line in lines:
            yield line
            time.sleep(pause)

    async def asynchronously() -> AsyncIterator[str]:
        for line in lines:
            yield line
            await asyncio.sleep(pause)

    content = asynchronously() if isinstance(request, ASGIRequest) else plainly()
    return StreamingHttpResponse(content, content_type=kind)


def squares(request: HttpRequest) -> StreamingHttpResponse:
    return stream(request, (f"{n},{n * n}\n" for n in range(1000)), "text/csv")


def events(request: HttpRequest) -> StreamingHttpResponse:
    return stream(request, (f"data: {n}\n\n" for n in itertools.count()), "text/event-stream", 0.1)


def download(request: HttpRequest) -> FileResponse:
    return FileResponse(Path(__file__).open("rb"), as_attachment=True)


urlpatterns = [
    path("", greet),
    path("notes", notes),
    path("notes/count", count),
    path("upload", upload),
    path("squares.csv", squares),
    path("events", events),
    path("download", download),
    path("admin/", admin.site.urls),
]

"""A chat room on Django with Channels."""

import django
from django.conf import settings

settings.configure(
    SECRET_KEY="test",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
    CHANNEL_LAYERS={"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}},
)
django.setup()

from channels.generic.websocket import AsyncJsonWebsocketConsumer, WebsocketConsumer
from channels.layers import get_channel_layer
from channels.routing import ProtocolTypeRouter, URLRouter
from channels.security.websocket import AllowedHostsOriginValidator
from channels.sessions import SessionMiddlewareStack
from django.core.asgi import get_asgi_application
from django.http import HttpResponse
from django.urls import path


def log_in(request, name):
    request.session["name"] = name
    return HttpResponse()


async def announce(request):
    await get_channel_layer().group_send("room", {"type": "said", "words": request.body.decode()})
    return HttpResponse()


class Room(AsyncJsonWebsocketConsumer):
    groups = ("room",)

    async def receive_json(self, content):
        words = f"{self.scope['session']['name']}: {content}"
        await self.channel_layer.group_send("room", {"type": "said", "words": words})

    async def said(self, event):
        await self.send_json(event["words"])


class Reverser(WebsocketConsumer):
    def connect(self):
        self.accept(self.scope["subprotocols"][-1])

    def receive(self, text_data=None, bytes_data=None):
        self.send(bytes_data=bytes_data[::-1])

    def disconnect(self, code):
        print("left with", code)


urlpatterns = [path("log-in/<name>", log_in), path("announce", announce)]
sockets = URLRouter([path("room", Room.as_asgi()), path("reverse", Reverser.as_asgi())])
app = ProtocolTypeRouter(
    {
        "http": get_asgi_application(),
        "websocket": AllowedHostsOriginValidator(SessionMiddlewareStack(sockets)),
    }
)

from django.core.wsgi import get_wsgi_application  # type: ignore[import-untyped]

application = get_wsgi_application()

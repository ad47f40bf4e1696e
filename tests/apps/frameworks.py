"""The Flask example under the standard library's WSGI validator."""

from wsgiref.validate import validator

from examples.flask_notes import app


def _with_plain_input(environ, start_response):
    # Werkzeug would call readinto, or read with no size, both of which the validator's wrapper lacks.
    environ["wsgi.input"] = environ["wsgi.input"].input
    return app(environ, start_response)


flask = validator(_with_plain_input)

"""A Django project with a model, the admin, a form, an upload, streams and a download.

export DJANGO_SETTINGS_MODULE=examples.django_notes.settings
python -m django migrate --run-syncdb
python -m django collectstatic
python -m django createsuperuser
prefork serve examples.django_notes.wsgi:application --threads 8 --static /static=staticfiles
prefork serve examples.django_notes.asgi:application --static /static=staticfiles
"""

from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.db import connection

wsgi, asgi = get_wsgi_application(), get_asgi_application()

# Fails at start-up if the database is not there. Under --preload, each worker still makes its own connections.
connection.ensure_connection()

"""GeoDjango's PostGIS backend, on pqpool. Use it with `"ENGINE": "pqpool.django.gis"`."""

"""The backend with the metrics of django-prometheus: `"ENGINE": "pqpool.django.prometheus"`."""

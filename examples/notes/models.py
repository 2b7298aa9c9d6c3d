from django.db import models


class Note(models.Model):
    tenant = models.TextField(db_index=True)
    text = models.TextField()

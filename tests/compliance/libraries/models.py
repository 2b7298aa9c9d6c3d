from django.contrib.postgres.fields import ArrayField
from django.db import models


class Item(models.Model):
    key = models.CharField(max_length=20, unique=True)
    count = models.IntegerField(default=0)
    note = models.TextField(null=True)
    price = models.DecimalField(max_digits=8, decimal_places=2, null=True)
    ratio = models.FloatField(null=True)
    is_sold = models.BooleanField(null=True)
    day = models.DateField(null=True)
    moment = models.DateTimeField(null=True)
    span = models.DurationField(null=True)
    token = models.UUIDField(null=True)
    data = models.JSONField(null=True)
    blob = models.BinaryField(null=True)
    sizes = ArrayField(models.IntegerField(), null=True)

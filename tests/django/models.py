from django.contrib.postgres.fields import ArrayField, HStoreField, IntegerRangeField
from django.db import models


class Author(models.Model):
    name = models.CharField(max_length=20, unique=True)
    age = models.IntegerField(null=True)

    class Meta:
        db_table = "author"


class Book(models.Model):
    author = models.ForeignKey(Author, models.CASCADE)
    title = models.TextField()
    price = models.DecimalField(max_digits=8, decimal_places=2, null=True)
    published = models.DateTimeField(null=True)
    length = models.DurationField(null=True)
    tags = ArrayField(models.TextField(), null=True)
    data = models.JSONField(null=True)
    labels = HStoreField(null=True)
    pages = IntegerRangeField(null=True)
    cover = models.BinaryField(null=True)
    key = models.UUIDField(null=True)
    address = models.GenericIPAddressField(null=True)

    class Meta:
        db_table = "book"

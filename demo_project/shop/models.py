from django.db import models
from django.utils import timezone


class Product(models.Model):
    name = models.CharField(max_length=100, unique=True)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    discount_percent = models.PositiveSmallIntegerField(default=0)
    stock = models.PositiveIntegerField(default=0)
    search_terms = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.name


class Order(models.Model):
    class Status(models.TextChoices):
        UNPAID = "unpaid"
        PAID = "paid"
        EXPIRED = "expired"

    product = models.ForeignKey(Product, models.CASCADE)
    total = models.DecimalField(max_digits=8, decimal_places=2)
    status = models.CharField(max_length=10, choices=Status)
    placed_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"Order {self.pk}"


class ExchangeRate(models.Model):
    currency = models.CharField(max_length=3, unique=True)
    per_euro = models.DecimalField(max_digits=10, decimal_places=4)

    def __str__(self) -> str:
        return self.currency

from django.contrib import admin

from demo_project.shop.models import ExchangeRate, Order, Product

admin.site.register(Product, list_display=["name", "price", "discount_percent", "stock"])
admin.site.register(Order, list_display=["__str__", "product", "total", "status", "placed_at"])
admin.site.register(ExchangeRate, list_display=["currency", "per_euro"])

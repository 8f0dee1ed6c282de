from django.contrib import admin
from django.urls import path

from demo_project import views

urlpatterns = [
    path("", views.front_page, name="front-page"),
    path("admin/", admin.site.urls),
]

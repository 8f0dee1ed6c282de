"""Optional: `path("tickwheel/", include("django_tickwheel.urls"))`."""

from django.urls import path

from django_tickwheel.monitoring import views

app_name = "tickwheel"

urlpatterns = [
    path("health/", views.health, name="health"),
    path("metrics/", views.metrics, name="metrics"),
]

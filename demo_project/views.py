from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect


def front_page(request: HttpRequest) -> HttpResponse:
    return redirect("admin:index")

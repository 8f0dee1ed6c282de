"""The work that every contender's functions, and the bare loops, do."""

from django.contrib.auth.models import User


def look_up(number):
    User.objects.filter(pk=number).exists()


def compute(steps):
    total = 0
    for number in range(steps):
        total += number * number % 7

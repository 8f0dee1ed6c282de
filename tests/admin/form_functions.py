"""Functions whose arguments the forms must treat with care."""

from pydantic import SecretStr

from django_tickwheel import register


@register
def call_partner(
    team: int, api_token: str, pin: SecretStr | None = None, headers: dict[str, str] | None = None
):
    """Send a team's orders."""


@register
def archive_team(team: int, reason: str = "unused"):
    pass

import json
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, Secret, SecretBytes, SecretStr
from typing_extensions import TypedDict

from django_tickwheel import InvalidTask
from django_tickwheel.functions.secrets import MASK, Masker, Secrets, masked
from tests.functions.test_arguments import refusal, taking

HIDDEN = "hunter2-xyzzy"


@dataclass
class Login:
    user: str
    word: SecretStr
    tries: int = 1


class Account(BaseModel):
    pin: SecretStr = Field(alias="PIN")
    others: list["Account"] = []


class Pair(NamedTuple):
    user: str
    password: str


class Limits(TypedDict, total=False):
    rows: int


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


@pytest.mark.parametrize(
    ("annotation", "given", "shown"),
    [
        (SecretStr, SecretStr(HIDDEN), MASK),
        (SecretStr | None, SecretStr(HIDDEN), MASK),
        (SecretBytes, SecretBytes(HIDDEN.encode()), MASK),
        (SecretBytes, SecretBytes(b"\xff\0\xfe"), MASK),
        (Secret[int], Secret(123456), MASK),
        (dict[str, SecretStr], {"a": SecretStr(HIDDEN)}, MASK),
        (list[Login], [Login("ann", SecretStr(HIDDEN))], [{"user": "ann", "word": MASK, "tries": 1}]),
        (
            Account,
            Account(PIN=HIDDEN, others=[Account(PIN="1")]),
            {"PIN": MASK, "others": [{"PIN": MASK, "others": []}]},
        ),
        (Pair, Pair("ann", HIDDEN), MASK),
    ],
)
def test_a_typed_secret_arrives_whole_and_is_shown_masked(annotation, given, shown):
    function = taking(annotation)
    stored = json.loads(json.dumps(function.check([given], {})))
    assert list(function.check(*stored)) == stored  # An edit validates what is stored.
    assert function.convert(*stored) == ([given], {})
    assert Masker().call(function, *stored) == ([shown], {})


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ({"a": [{"Authorization": "x", "b": 1}]}, {"a": [{"Authorization": MASK, "b": 1}]}),
        ({"use_api": True, "token": None}, {"use_api": True, "token": None}),
        ("postgres://app:p@ss/w@db/shop", f"postgres://app:{MASK}@db/shop"),
        ("smtp://me@shop.test:hunter22@mail.test:587", f"smtp://me@shop.test:{MASK}@mail.test:587"),
        ("postgres://app@srv:1234@srv.test/db", f"postgres://app@srv:{MASK}@srv.test/db"),
        ("postgres://user@host:5432/db", "postgres://user@host:5432/db"),
        ("https://user@host:8000/ann@shop.test", "https://user@host:8000/ann@shop.test"),
        ("redis://:x@cache", f"redis://:{MASK}@cache"),
        ("https://shop.test:8000/ann@shop.test", "https://shop.test:8000/ann@shop.test"),
        ("https://shop.test/?a=1&token=x&b=2", f"https://shop.test/?a=1&token={MASK}&b=2"),
        ('{"token": "a b", "c": 1}', f'{{"token": "{MASK}", "c": 1}}'),
        (["--password=a b", "--token", "x", "y"], [f"--password={MASK}", "--token", MASK, "y"]),
        ("dump --token x now", f"dump --token {MASK} now"),
    ],
)
def test_secrets_are_found_by_name_and_in_text(value, shown):
    assert masked(value) == shown == masked(shown)


def test_values_are_scrubbed_as_programs_quote_them():
    scrub = Secrets(["a/b c'é\"", "Bearer 0123456789", "west", 7]).scrub
    assert scrub("a%2Fb+c%27%C3%A9%22 " + repr("a/b c'é\"")) == f"{MASK} '{MASK}'"
    assert scrub("0123456789, west, western, line 7") == f"{MASK}, {MASK}, western, line 7"


def test_a_validator_cannot_quote_a_secret():
    def refuse(value):
        raise ValueError(f"{value} is bad")

    with pytest.raises(InvalidTask) as caught:
        taking(Annotated[str, AfterValidator(refuse)] | None).check([f"db://a:{HIDDEN}@b"], {})
    assert f"db://a:{MASK}@b is bad" in str(caught.value)


@pytest.mark.parametrize(
    ("annotation", "given", "cause"),
    [
        (Login, {"user": "a", "word": "b", "trys": 2}, "[trys] There is no such field."),
        (list[Limits] | None, [{"rows": 1}, {"row": 1}], "[1] [row] There is no such field."),
        (Account, {"PIN": "1", "other": []}, "[other] There is no such field."),
        (SecretStr, MASK, "Give the secret itself."),
        (int, True, "True and false"),
        (float | None, False, "True and false"),
        (set[int], [1, True], "[1] True and false"),
        (Limits, {"rows": True}, "[rows] True and false"),
        (Login, Login("a", SecretStr("b"), True), "[tries] True and false"),
    ],
)
def test_slips_are_refused(annotation, given, cause):
    assert cause in str(refusal(taking(annotation), [given]))


@pytest.mark.parametrize(
    ("annotation", "given"),
    [(Open, {"any": 1}), (int | bool, True), (list, [1, True]), (Login | Limits, {"rows": 1})],
)
def test_what_only_looks_like_a_slip_is_kept(annotation, given):
    assert taking(annotation).check([given], {}) == ([given], {})

"""Arguments that another scheduler keeps as Python source, read without running them."""

import ast
import warnings
from typing import Any


def read_literal(text: str, *, keywords: bool) -> Any:
    """With `keywords`, the text may also be like `a=1, b=2`. Raises `ValueError`."""
    text = text.strip()
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of stray backslashes in the text.
            if not keywords or text.startswith("{"):
                return ast.literal_eval(text)
            call = ast.parse(f"f({text})", mode="eval").body
        if not isinstance(call, ast.Call) or call.args or not isinstance(call.func, ast.Name):
            raise ValueError("These are not keyword arguments.")
        return {each.arg: ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise ValueError("This is not a Python literal.") from error

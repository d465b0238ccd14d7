"""Every public name has a NumPy-style docstring, and its example runs."""

import doctest
import inspect
import re

import pytest

import skedast as sk
from skedast.testing import check_model

EXPORTS = {name: getattr(sk, name) for name in sk.__all__ if callable(getattr(sk, name))}
EXPORTS["check_model"] = check_model
METHODS = {
    f"{owner.__name__}.{name}": getattr(owner, name)
    for export in EXPORTS.values()
    if inspect.isclass(export)
    for owner in export.__mro__
    if owner.__module__.startswith("skedast")
    for name in vars(owner)
    if not name.startswith("_")
    and inspect.isroutine(getattr(owner, name))
    and callable(getattr(owner, name))
    # An override inherits the docstring of its base class.
    and not any(name in vars(base) for base in owner.__mro__[1:])
}


def find_section(docstring, title):
    match = re.search(rf"^{title}\n-+\n(.*?)(?=^\w[\w ]*\n-+\n|\Z)", docstring, re.MULTILINE | re.DOTALL)
    return match[1] if match else ""


@pytest.mark.parametrize("name", EXPORTS | METHODS)
def test_docstring_describes_parameters_and_result(name):
    target = (EXPORTS | METHODS)[name]
    docstring = inspect.cleandoc(target.__doc__ or "")
    assert docstring
    if inspect.isclass(target) and issubclass(target, BaseException):
        return
    # A TYPE_CHECKING name in an annotation raises here, unless its module has `from __future__ import annotations`.
    signature = inspect.signature(target)
    # A result class is not constructed by users, so it lists its public attributes instead.
    if not (inspect.isclass(target) and find_section(docstring, "Attributes")):
        headings = " ".join(re.findall(r"^\S[^:\n]*", find_section(docstring, "Parameters"), re.MULTILINE))
        assert set(signature.parameters) - {"self", "cls"} <= set(re.findall(r"\w+", headings))
    if not inspect.isclass(target) and signature.return_annotation not in (None, "None"):
        assert find_section(docstring, "Returns") or find_section(docstring, "Yields")


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPORTS)
def test_docstring_example_runs(name):
    example = doctest.DocTestParser().get_doctest(EXPORTS[name].__doc__ or "", {}, name, None, None)
    assert example.examples
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example).failed == 0

"""Check the arguments of a public function against its type annotations.

Annotations are evaluated at the first call, so decorating a function costs nothing at import.
"""

import inspect
import reprlib
from annotationlib import Format
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, wraps
from numbers import Integral, Real
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin

lazy import numpy as np

from trackassess.core.errors import ArgumentTypeError


def check_argument_types[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` raise `ArgumentTypeError` for an argument that does not match its annotation.

    numpy scalars count as numbers, and `bool` does not. The items of a collection are checked; those of an
    iterator are not, since that would consume it.
    """

    @wraps(function)
    def call_checked(*args: P.args, **kwargs: P.kwargs) -> R:
        signature = _get_signature(function)
        function_name = function.__qualname__.removesuffix(".__init__")
        try:
            arguments = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise ArgumentTypeError(f"{function_name}(): {error}.") from None
        for name, argument in arguments.items():
            parameter = signature.parameters[name]
            if parameter.annotation is parameter.empty:
                continue
            values: Iterable[Any] = [argument]
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                values = argument.values() if isinstance(argument, dict) else argument
            for value in values:
                if not _matches_type(value, parameter.annotation):
                    raise ArgumentTypeError(
                        f"{function_name}(): {name} must be {_describe_type(parameter.annotation)}, "
                        f"not {type(value).__name__} ({reprlib.repr(value)})."
                    )
        return function(*args, **kwargs)

    return call_checked


@cache
def _get_signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def _matches_type(value: Any, annotation: Any) -> bool:
    if isinstance(annotation, TypeAliasType):
        if annotation.__name__ == "ArrayLike":
            return _is_numeric_array(value)
        return _matches_type(value, annotation.__value__)
    origin, parameters = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Union:
        return any(_matches_type(value, member) for member in parameters)
    if origin is Literal:
        return value in parameters
    if origin is Any or not isinstance(origin, type):  # a forward reference or a type variable
        return True
    if origin is bool:
        return isinstance(value, Integral) or type(value).__name__ == "bool"  # numpy's is not Integral
    if origin in (int, float):
        return isinstance(value, Integral if origin is int else Real) and not isinstance(value, bool)
    if origin is Sequence:  # an array qualifies; a string would be split into characters
        if not isinstance(value, Collection) or isinstance(value, str | bytes):
            return False
    elif not isinstance(value, origin):
        return False
    if parameters and origin in (Iterable, Sequence, Mapping, list, dict) and isinstance(value, Collection):
        return parameters[0] is object or all(_matches_type(item, parameters[0]) for item in value)
    return True


def _is_numeric_array(value: Any) -> bool:
    try:
        np.asarray(value, dtype=np.float64)
    except TypeError, ValueError:
        return False
    return value is not None and not isinstance(value, str | bytes)


def _describe_type(annotation: Any) -> str:
    if isinstance(annotation, TypeAliasType) and annotation.__name__ != "ArrayLike":
        return _describe_type(annotation.__value__)
    origin, parameters = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Union:
        return " or ".join(map(_describe_type, parameters))
    if origin in (Iterable, Sequence, list) and parameters:
        return f"{origin.__name__}[{_describe_type(parameters[0])}]"
    return "None" if origin is type(None) else getattr(origin, "__name__", str(origin))

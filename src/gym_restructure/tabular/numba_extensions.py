"""Extensions of numba. This is the only module of the tabular core that imports it."""

import operator
from functools import cache
from types import FunctionType
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    models,
    register_jitable,
    register_model,
    typeof_impl,
)
from numba.np.numpy_support import from_dtype

from gym_restructure.tabular.columns import ForwardArray

# Nothing compiled here allocates. Counting references to a tuple's arrays would cost more than a step.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


@cache
def register_function(function: FunctionType) -> None:
    register_jitable(**OPTIONS, forceinline=True, no_cfunc_wrapper=True)(function)


@cache
def register_method(name: str, method: FunctionType) -> None:
    """Do what `overload_method` does, which cannot tell one class of NamedTuple from another."""
    register_function(method)

    def as_function(typing_context: Any, arguments: Any) -> tuple[Any, Any]:
        function = typing_context.resolve_value_type(method)
        return function, function.get_call_type(typing_context, tuple(arguments), {})

    @infer_getattr
    class Lookup(AttributeTemplate):
        key = types.BaseNamedTuple

        def generic_resolve(self, receiver: Any, attribute: str) -> Any:  # type: ignore[override]
            if attribute != name or getattr(receiver.instance_class, name, None) is not method:
                return None

            class Call(AbstractTemplate):
                key = (name, method)

                def generic(self, arguments: Any, keywords: Any) -> Any:
                    return as_function(self.context, (receiver, *arguments))[1].as_method()

            return types.BoundFunction(Call, receiver)

    @lower_builtin((name, method), types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        implementation = context.get_function(*as_function(context.typing_context, signature.args))
        context.add_linking_libs(getattr(implementation, "libs", ()))
        return implementation(builder, values)


class ForwardType(types.Array):
    """The numba type of `ForwardArray`."""


register_model(ForwardType)(models.ArrayModel)


@typeof_impl.register(ForwardArray)
def _type_of(array: ForwardArray, context: Any) -> ForwardType:
    return ForwardType(from_dtype(array.dtype), 1, "C", name=f"forward({array.dtype})")


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return cgutils.gep_inbounds(
        builder, array.data, context.cast(builder, values[1], signature.args[1], types.intp)
    )


@lower_builtin(operator.getitem, ForwardType, types.Integer)
def _get_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.unpack_value(builder, signature.return_type, _address(context, builder, signature, values))


@lower_builtin(operator.setitem, ForwardType, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, values: Any) -> None:
    kind = signature.args[0].dtype
    value = context.cast(builder, values[2], signature.args[2], kind)
    context.pack_value(builder, kind, value, _address(context, builder, signature, values))

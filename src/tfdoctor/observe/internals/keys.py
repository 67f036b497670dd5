"""Reads the key under which TensorFlow caches a trace."""

from __future__ import annotations

import enum
import itertools
import types
from typing import Any

from ...recording.tracing import KEYS
from ..core import values
from ..core.weakmap import WeakIdMap
from .key_parts import Part

MOST_CHILDREN = 200  # of one container; a change further in shows as a change of the whole
MOST_PARTS = 400  # of one argument, shared out among the containers within it
FEWEST_CHILDREN = 5  # however little room is left: enough to see that every item changes alike
MOST_FIELDS = 30  # of one Python object, which is a settings object if it has few
DEEPEST_FIELD = 2  # objects within objects; deeper ones are models and not settings

_serials: WeakIdMap[int] = WeakIdMap()
_next_serial = itertools.count(1)


def summarise(function_type: Any) -> Part:
    """A tree that holds none of the program's objects."""
    parameters = function_type.parameters.items()
    arguments = {name: _part(parameter.type_constraint, MOST_PARTS) for name, parameter in parameters}
    return Part("structure", "arguments", children=arguments)


def _part(key: Any, room: int) -> Part:
    """`room` is about the most parts that the result may have."""
    name = type(key).__name__
    if name == "Literal":
        return python_part(key.value)
    if name == "Weakref":
        return python_part(key._ref())
    if name in ("List", "Tuple"):
        components = (key.components_tuple if name == "List" else key).components
        items = [(f"[{index}]", component) for index, component in enumerate(components)]
        return _container(name.lower(), f"{len(items)} items", items, room)
    if name in ("NamedTuple", "Attrs"):
        named = key.named_attributes if name == "Attrs" else key
        fields = zip(named.attribute_names, named.attributes.components, strict=True)
        return _container(named.type_name, named.type_name, [(f".{field}", part) for field, part in fields], room)
    if name == "Dict":
        entries = [(f"[{values.key_text(label)}]", part) for label, part in key.mapping.items()]
        return _container("dict", KEYS + values.key_text(list(key.mapping)), entries, room)
    if name == "CustomNestTraceType":
        return _custom_nest(key, room)
    if name == "VariableSpec" or _is_spec(key):
        return _spec(key)
    return Part("object", name, token=_token(key), shown=f"<{name}>")


def _is_spec(key: Any) -> bool:
    return values.class_attribute(type(key), "_component_specs") is not values.MISSING


def _token(key: Any) -> int:
    """Equal for keys that are the same. The hash of a class that the program wrote is its code, so the fields serve."""
    if values.is_exactly(key, values.PRIMITIVES) or str(type(key).__module__).startswith("tensorflow"):
        return hash(key)
    return hash(tuple(python_part(field, DEEPEST_FIELD).token for field in _fields(key).values()))


def _container(kind: str, shown: str, children: list[tuple[str, Any]], room: int) -> Part:
    listed = children[: min(MOST_CHILDREN, max(room, FEWEST_CHILDREN))]
    share = room // max(len(listed), 1)
    parts = {step: _part(child, share) for step, child in listed}
    if rest := [child for _, child in children[len(listed) :]]:
        first = _part(rest[0], 0)
        parts["[...]"] = Part(first.kind, first.detail, hash(tuple(map(_token, rest))), "...")
    return Part("structure", kind, token=hash(frozenset(step for step, _ in children)), shown=shown, children=parts)


def _custom_nest(key: Any, room: int) -> Part:
    """An object with `__tf_flatten__`, such as a dataclass of tensors."""
    share = room // max(len(key.components), 1)
    children = {f".components[{index}]": _part(component, share) for index, component in enumerate(key.components)}
    metadata = key.metadata if values.is_a(key.metadata, tuple) else (key.metadata,)
    children.update({f".metadata[{index}]": python_part(value) for index, value in enumerate(metadata)})
    return Part("structure", key.value_type.__name__, len(children), key.value_type.__name__, children=children)


def _spec(spec: Any) -> Part:
    name = type(spec).__name__
    if values.is_named(spec, "TensorSpec", "VariableSpec", "RaggedTensorSpec", "SparseTensorSpec", "IndexedSlicesSpec"):
        shape = None if spec._shape.rank is None else tuple(spec._shape.as_list())
        kind = "Tensor" if values.is_named(spec, "TensorSpec") else name.removesuffix("Spec")
        return Part("tensor", kind, shown=f"<{kind}>", shape=shape, dtype=getattr(spec, "dtype", spec._dtype).name)
    if values.is_named(spec, "ExtensionTypeSpec"):
        fields = [field.name for field in spec._tf_extension_type_fields()]
        return _composite(name, {f".{field}": getattr(spec, field) for field in fields})
    if values.is_named(spec, "IteratorSpec", "DatasetSpec"):
        return _composite(name, {".element_spec": spec._element_spec})
    if values.is_named(spec, "PerReplicaSpec"):
        return _composite(name, {".values": spec._value_specs})
    return Part("structure", name, token=_token(spec), shown=f"<{name}>")


def _composite(name: str, fields: dict[str, Any]) -> Part:
    """Specs nest in ordinary Python containers."""
    return Part("structure", name, len(fields), name, children={step: _nested(field) for step, field in fields.items()})


def _nested(field: Any) -> Part:
    if values.is_a(field, (dict, tuple, list)):
        entries = values.entries(field, MOST_CHILDREN)
        return _composite(type(field).__name__, {f"[{values.key_text(key)}]": value for key, value in entries})
    return _spec(field) if _is_spec(field) else python_part(field)


def python_part(value: Any, depth: int = 0) -> Part:
    name, shown, comparable = type(value).__name__, values.describe(value), values.comparable(value)
    if values.is_a(value, enum.Enum):
        return Part("value", name, shown, shown)
    if values.is_exactly(value, values.PRIMITIVES) or values.is_numpy_scalar(value):
        return Part("value", name, _value_token(value), shown, comparable=comparable)
    if values.is_exactly(value, (range, frozenset)) and depth == 0:
        if type(value) is range:
            shown = comparable = values.shorten(repr(value))
        return Part("value", name, hash(value), shown, comparable=comparable)
    if depth and values.is_a(value, values.CONTAINERS):
        return Part("value", name, comparable, shown, comparable=comparable)
    return _object_part(value, depth)


def _value_token(value: Any) -> object:
    if values.is_a(value, (str, bytes)):
        return hash(value)
    return value if value == value else "nan"  # TensorFlow takes one NaN for another


def _object_part(value: Any, depth: int) -> Part:
    is_function = values.is_a(value, (types.FunctionType, types.MethodType))
    name = "function" if is_function else type(value).__name__
    reference = values.weak_reference(value)
    if reference is None:
        serial = -id(value)  # the key itself keeps such an object, and so its id
    else:
        serial = _serials[value] = _serials.get(value) or next(_next_serial)
    fields = {} if is_function or depth >= DEEPEST_FIELD else _fields(value)
    return Part(
        "object",
        name,
        token=serial,
        shown=f"<{name}>",
        children={f".{field}": python_part(content, depth + 1) for field, content in fields.items()},
        reference=reference if values.class_attribute(type(value), "__eq__") is not vars(object)["__eq__"] else None,
    )


def _fields(value: Any) -> dict[str, Any]:
    if values.is_named(value, "Trackable", "Layer", "Tensor"):
        return {}
    slots = values.class_attribute(type(value), "__slots__")
    names = [*values.instance_dict(value), *(slots if values.is_exactly(slots, (tuple, list)) else ())]
    public = [name for name in names if type(name) is str and not name.startswith("__")]
    return {name: values.attribute(value, name) for name in public} if len(public) <= MOST_FIELDS else {}

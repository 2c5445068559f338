"""A model of hardware in one line, for the repr of a module."""

from pydantic import BaseModel


def described(model: BaseModel) -> str:
    """The settings that differ from their defaults. Arrays and nested parts give their names alone."""
    parts = []
    for name, value in model:
        default = type(model).model_fields[name].get_default(call_default_factory=True)
        if type(value) is type(default) and value == default:
            continue
        if isinstance(value, tuple) and all(isinstance(item, float) for item in value):
            parts.append(f"{name}=({', '.join(f'{item:.3g}' for item in value)})")
        elif isinstance(value, float):
            parts += [f"{name}={value:.3g}"] if value else []
        else:
            parts.append(f"{name}={value!r}" if isinstance(value, int | str) else name)
    return ", ".join(parts) or "no noise"

"""Response models that are derived from governance's dataclasses, so that OpenAPI cannot fall behind them."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, get_type_hints

from pydantic import create_model


def model_of(source: type, name: str, *, properties: Sequence[str] = (), **types: Any) -> Any:
    """Return a pydantic model in which every field of the dataclass `source` is required.

    `properties` names the properties that the document includes. `types` adds fields, or replaces the
    type of a field whose JSON form differs from its Python form.
    """
    hints = get_type_hints(source)
    declared = {field.name: hints[field.name] for field in fields(source)}
    computed = {each: get_type_hints(getattr(source, each).fget)["return"] for each in properties}
    required: dict[str, Any] = {key: (hint, ...) for key, hint in (declared | computed | types).items()}
    return create_model(name, **required)

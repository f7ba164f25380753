"""Parsing of a training method's hyperparameters, which `--set` names."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import numpy as np

from nomul.errors import NomulError, require

PositiveFloat = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
PositiveInt = Annotated[int, msgspec.Meta(ge=1, le=10**6)]


def parse_method_options[Config: msgspec.Struct](config_type: type[Config], options: Mapping[str, Any]) -> Config:
    """Convert `options`, whose values may be command-line strings, to `config_type`.

    Raises:
        NomulError: A name is unknown, or a value has the wrong type or is out of range.
    """
    known_names = config_type.__struct_encode_fields__
    for name in options:
        require(name in known_names, f"this method has no option {name!r}; it has {', '.join(known_names)}")
    values = {name: value.item() if isinstance(value, np.generic) else value for name, value in options.items()}
    try:
        return msgspec.convert(values, config_type, strict=False)
    except msgspec.ValidationError as error:
        raise NomulError(f"invalid option: {error}") from None

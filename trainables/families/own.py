"""A family made from the user's own function, whose keyword arguments are its settings."""

import inspect
import json
import typing
from annotationlib import Format
from typing import Any, ClassVar

import torch
from pydantic import TypeAdapter, create_model
from torch import nn

from ensembling.errors import InputError
from ensembling.user_code import Code, describe, parameters_of
from trainables.families.base import Context
from trainables.families.image_network import ImageFamily, ImageSettings
from trainables.families.inputs import Inputs, raw_signals

_families: dict[str, Own] = {}


def own_family(code: Code) -> Own:
    return _families.get(code.version) or _families.setdefault(code.version, Own(code))


class Own(ImageFamily[ImageSettings]):
    """`function(shape, outputs, **settings)` returns the network.

    A signal arrives as (channels, samples), unless `signal.picture` asks for a picture of it.
    """

    most_epochs = 30
    auto_sizes: ClassVar = {"cpu": (8, 64), "cuda": (8, 224)}

    def __init__(self, code: Code) -> None:
        self.code, self.name, self.build = code, code.name, code.load()
        parameters = list(parameters_of(self.build).values())
        self.own = [p for p in parameters[2:] if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        if len(parameters) < 2 or any(p.default is p.empty for p in self.own):
            raise InputError(
                f"{code.function} must take `shape` and `outputs`, and then settings that all have "
                f"defaults: def {code.function}(shape, outputs, width=32)."
            )
        # A default such as `nn.ReLU` cannot be written in a spec, so it is left as it is.
        self.own = [p for p in self.own if _is_json(p.default)]
        # A name that every family has, such as `dropout`, is passed on, with the user's default.
        fields: dict[str, Any] = {p.name: (self._type(p), p.default) for p in self.own}
        self.settings = create_model(code.function, __base__=ImageSettings, **fields)

    def inputs(self, settings: ImageSettings, context: Context) -> Inputs:
        if context.layout.kind == "signal" and settings.signal.picture == "auto":
            return raw_signals(settings, context.layout)
        return super().inputs(settings, context)

    def network(
        self, settings: ImageSettings, context: Context, shape: tuple[int, ...]
    ) -> nn.Module:
        chosen = {parameter.name: getattr(settings, parameter.name) for parameter in self.own}
        network: nn.Module = self.build(shape, len(context.task.columns), **chosen)
        if any(isinstance(each, nn.UninitializedParameter) for each in network.parameters()):
            with torch.no_grad():
                network.eval()(torch.zeros(2, *shape))  # Lazy layers take their sizes from this.
        return network

    def check(self, settings: ImageSettings, context: Context, has_test_rows: bool) -> None:
        super().check(settings, context, has_test_rows)
        shape, wanted = self.inputs(settings, context).shape, (2, len(context.task.columns))
        try:
            with torch.no_grad():
                found = tuple(
                    self.network(settings, context, shape).eval()(torch.zeros(2, *shape)).shape
                )
        except Exception as error:
            raise InputError(
                f"it fails on a batch of shape {(2, *shape)}: {describe(error)}"
            ) from error
        if found != wanted and (*found, 1) != wanted:
            raise InputError(f"it gives the shape {found} for 2 rows, but should give {wanted}.")

    def _type(self, parameter: inspect.Parameter) -> Any:
        default = parameter.default
        guessed = type(default) if isinstance(default, bool | int | float | str) else Any
        hint = typing.get_type_hints(self.build, format=Format.FORWARDREF).get(parameter.name)
        return hint if hint is not None and TypeAdapter(hint).pydantic_complete else guessed


def _is_json(value: object) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True

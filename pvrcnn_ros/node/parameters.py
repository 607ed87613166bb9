"""Declares the settings as ROS parameters, and validates changes to them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from pvrcnn_core.settings import NodeSettings, get_definitions, to_parameter_value


class Parameters:
    """`apply_live_settings` receives the changed live settings, and returns whether a detector is loaded."""

    def __init__(
        self, node: Node, settings: NodeSettings, apply_live_settings: Callable[[dict[str, Any]], bool]
    ) -> None:
        self.settings = settings
        self._apply_live_settings = apply_live_settings
        self._definitions = {definition.name: definition for definition in get_definitions(NodeSettings)}
        for name, definition in self._definitions.items():
            # Dynamic typing accepts `1` for `1.0`, and `auto` for a number.
            descriptor = ParameterDescriptor(description=definition.description, dynamic_typing=True)
            if definition.limits is not None:
                descriptor.additional_constraints = "from {:g} to {:g}".format(*definition.limits)
            node.declare_parameter(name, to_parameter_value(getattr(settings, name)), descriptor, ignore_override=True)
        node.add_on_set_parameters_callback(self._set_parameters)

    def _set_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {each.name: each.value for each in parameters if each.name in self._definitions}
        live_names = [name for name in changes if self._definitions[name].live]
        try:
            settings = NodeSettings.from_mapping(vars(self.settings) | changes)
            for name in changes:
                is_changed = getattr(settings, name) != getattr(self.settings, name)
                if is_changed and name not in live_names and self._apply_live_settings({}):
                    raise ValueError(f"{name} is read when the node is configured: deactivate and clean it up first")
            self._apply_live_settings({name: getattr(settings, name) for name in live_names})
        except ValueError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.settings = settings
        return SetParametersResult(successful=True)

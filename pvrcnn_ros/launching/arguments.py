"""Launch arguments that are local to one include."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence

from launch import Action, LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription, LogInfo, OpaqueFunction
from launch.conditions import evaluate_condition_expression
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions

Arguments = dict[str, str]

_INHERITED_NAMES = {"use_sim_time"}  # all nodes of a system share one clock


def _find_passed_names(context: LaunchContext) -> set[str]:
    """Return the argument names that the innermost include passes. `ros2 launch` passes its own through an include.

    The context holds these and all launch configurations of parent and sibling files in one dictionary. Only the
    include action separates them, and only the call stack of launch's recursive visitor refers to that action.
    """
    for frame_info in inspect.stack(context=0):
        entity = frame_info.frame.f_locals.get("entity")
        if isinstance(entity, IncludeLaunchDescription):
            names = (normalize_to_list_of_substitutions(name) for name, _ in entity.launch_arguments)
            return {perform_substitutions(context, name) for name in names}
    return set(context.launch_configurations)


def parse_flag(context: LaunchContext, value: str) -> bool:
    """Parse `value` as IfCondition does. An empty value is false."""
    return bool(evaluate_condition_expression(context, normalize_to_list_of_substitutions(value or "false")))


def build_scoped_description(
    declarations: Sequence[DeclareLaunchArgument], create_actions: Callable[[LaunchContext, Arguments], list[Action]]
) -> LaunchDescription:
    """Return a description that calls `create_actions` with the declared arguments that its include passes.

    The declarations serve `--show-args` and the check for required arguments. Their defaults stay in a scoped group.
    """

    def create_scoped_actions(context: LaunchContext) -> list[Action]:
        set_names = {declaration.name for declaration in declarations} & context.launch_configurations.keys()
        passed_names = set_names & (_find_passed_names(context) | _INHERITED_NAMES)
        actions = create_actions(context, {name: context.launch_configurations[name] for name in passed_names})
        if ignored_names := ", ".join(sorted(set_names - passed_names)):
            actions.append(LogInfo(msg=f"pvrcnn_ros ignores what is not passed to its include: {ignored_names}"))
        return actions

    return LaunchDescription([GroupAction([OpaqueFunction(function=create_scoped_actions), *declarations])])

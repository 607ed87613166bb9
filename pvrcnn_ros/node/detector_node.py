"""The lifecycle node. Configuring loads and warms up the detector; activating subscribes."""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
import time
from collections.abc import Sequence
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from tf2_msgs.msg import TFMessage

from pvrcnn_core.detector import Detector
from pvrcnn_core.runtime.memory import release_memory
from pvrcnn_core.settings import NodeSettings, Settings

from ..parameter_files import NODE_NAME
from ..pipeline import CloudGroup, Pipeline
from ..tf_buffer import TransformBuffer
from .cloud_subscriber import CloudSubscriber
from .diagnostics import Diagnostics
from .parameters import Parameters
from .publishers import ResultPublishers
from .rclpy_helpers import ThrottledCallbackGroup, forward_log
from .worker import Worker

_TF_QUEUE_DEPTH = 100
_INPUT_CHECK_PERIOD_S = 0.25
_DIAGNOSTICS_PERIOD_S = 1.0
_FLUSH_TIMEOUT_S = 0.5  # without any cloud, after which a group stops waiting for the other sensors
_TRANSFORM_POLL_PERIOD_S = 0.004

_logger = logging.getLogger("pvrcnn")


class DetectorNode(LifecycleNode):
    def __init__(self, settings: NodeSettings, overrides: list[Parameter], stop_event: threading.Event) -> None:
        super().__init__(NODE_NAME, parameter_overrides=overrides)
        forward_log(self.get_logger())
        self.has_fatal_fault = False  # only a new process can detect again
        self._pipeline: Pipeline | None = None
        self.parameters = Parameters(self, settings, self._apply_live_settings)
        self._override_names = [parameter.name for parameter in overrides]
        self._stop_event = stop_event
        self._diagnostics = Diagnostics(self)
        self._result_publishers = ResultPublishers(self, self._diagnostics)
        self._transforms = TransformBuffer()
        self._worker = Worker(self._process_groups, stop_event)
        self._cloud_subscribers: list[CloudSubscriber] = []
        self._last_cloud_time = 0.0

        static_qos = QoSProfile(depth=_TF_QUEUE_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        add_message = self._transforms.add_message
        self.create_subscription(TFMessage, "/tf", lambda message: add_message(message, static=False), _TF_QUEUE_DEPTH)
        self.create_subscription(TFMessage, "/tf_static", lambda message: add_message(message, static=True), static_qos)
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may pause
        self.create_timer(_INPUT_CHECK_PERIOD_S, self._check_inputs, clock=steady_clock)
        self.create_timer(_DIAGNOSTICS_PERIOD_S, self._diagnostics.publish_status, clock=steady_clock)
        service = self._service_change_state
        service.callback = functools.partial(self._change_state, service.callback)

    def create_subscription(self, message_type: Any, topic: str, *arguments: Any, **options: Any) -> Any:
        """Only diagnostics use ROS time, and each tick of a 1 kHz /clock would take the GIL from inference."""
        if topic == "/clock":
            options["callback_group"] = ThrottledCallbackGroup()
        return super().create_subscription(message_type, topic, *arguments, **options)

    def destroy_node(self) -> None:
        with contextlib.suppress(InterruptedError):
            self._worker.drain_queue()
        super().destroy_node()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        _logger.info("Loading the detector. The first start compiles its kernels, which takes about a minute.")
        try:
            self._pipeline = self._worker.run_job(self._load_pipeline)
        except Exception as error:  # rclpy would discard it without a log message
            if not self._stop_event.is_set():
                self._diagnostics.report_error(f"cannot configure: {error}")
            return TransitionCallbackReturn.FAILURE
        if self.parameters.settings.tracking:
            self._result_publishers.log_missing_tracks_package()
        self._diagnostics.state = "inactive"
        self._diagnostics.device = str(self._pipeline.detector.runner.device)
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._pipeline is not None
        settings = self.parameters.settings
        try:
            topics = {self.resolve_topic_name(topic): topic for topic in settings.input_topics or ("points",)}
            self._pipeline.reset_synchronizer(list(topics))
            for topic in topics.values():
                self._cloud_subscribers.append(
                    CloudSubscriber(self, topic, settings, self._override_names, self._diagnostics, self._handle_cloud)
                )
        except Exception as error:
            self._destroy_cloud_subscribers()
            self._diagnostics.report_error(f"cannot subscribe: {error}")
            return TransitionCallbackReturn.FAILURE
        self._diagnostics.state = "active"
        _logger.info("Detecting in %s on %s", ", ".join(topics), self._diagnostics.device)
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._destroy_cloud_subscribers()
        self._worker.drain_queue()
        self._diagnostics.state = "inactive"
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._pipeline = None
        self._diagnostics.state = "unconfigured"
        release_memory()
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.on_deactivate(state)
        self.on_cleanup(state)
        self._diagnostics.state = "finalized"
        return TransitionCallbackReturn.SUCCESS

    def _change_state(self, change_state: Any, request: Any, response: Any) -> Any:
        """rclpy lets an invalid transition raise out of `spin`, and never responds to it."""
        try:
            return change_state(request, response)
        except RuntimeError as error:
            _logger.warning("Refused a transition: %s", error)
            response.success = False
            return response

    def _apply_live_settings(self, changes: dict[str, Any]) -> bool:
        if self._pipeline is not None:
            self._pipeline.detector.update(**changes)
        return self._pipeline is not None

    def _load_pipeline(self) -> Pipeline:
        detector = Detector(**self.parameters.settings.get_values(Settings))
        detector.warm_up()
        pipeline = Pipeline(detector, self.parameters.settings, self._transforms)
        pipeline.stream.warm_up()
        return pipeline

    def _destroy_cloud_subscribers(self) -> None:
        while self._cloud_subscribers:
            self._cloud_subscribers.pop().destroy_subscription()

    def _check_inputs(self) -> None:
        for subscriber in self._cloud_subscribers:
            subscriber.check_publishers()
        is_idle = time.monotonic() - self._last_cloud_time > _FLUSH_TIMEOUT_S
        if self._pipeline is not None and self._cloud_subscribers and is_idle:
            self._submit_groups(self._pipeline.flush_groups())

    def _handle_cloud(self, topic: str, message: Any) -> None:
        assert self._pipeline is not None
        self._last_cloud_time = time.monotonic()
        self._submit_groups(self._pipeline.add_message(topic, message))

    def _submit_groups(self, groups: Sequence[CloudGroup]) -> None:
        for group in groups:
            if self._worker.submit_item(group, self.parameters.settings.sweep_count):
                self._diagnostics.count_clouds("skipped")

    def _process_groups(self, groups: list[CloudGroup]) -> None:
        """Detect in the newest group, on the worker's thread. The older ones are only accumulated as sweeps.

        A group that fails gets no message, since an empty one would state that no object was found.
        """
        pipeline = self._pipeline
        assert pipeline is not None
        try:
            for group in groups[:-1]:
                with contextlib.suppress(ValueError):
                    pipeline.accumulate_group(group)
            self._detect_and_publish(pipeline, groups[-1])
        except Exception as error:
            if self._stop_event.is_set():  # the publishers may be destroyed
                return
            self._diagnostics.count_clouds("refused")
            if isinstance(error, ValueError):
                self._diagnostics.report_error(f"cloud refused: {error}")
            else:
                self._diagnostics.report_error(f"inference failed: {type(error).__name__}: {error}")
            self.has_fatal_fault = pipeline.detector.runner.has_fatal_cuda_error()

    def _detect_and_publish(self, pipeline: Pipeline, group: CloudGroup) -> None:
        start_time = time.perf_counter()
        deadline = start_time + self.parameters.settings.transform_timeout
        while not pipeline.is_ready(group) and time.perf_counter() < deadline:
            time.sleep(_TRANSFORM_POLL_PERIOD_S)
        ready_time = time.perf_counter()
        result = pipeline.process_group(group)
        detected_time = time.perf_counter()
        for warning in result.detections.warnings:
            self._diagnostics.report_warning(warning)
        self._result_publishers.publish_result(group, result)
        end_time = time.perf_counter()
        stage_seconds = {
            "transform wait": ready_time - start_time - group.decoding_s,
            **result.detections.seconds,
            "publishing": end_time - detected_time,
            "total": end_time - start_time,
        }
        self._diagnostics.record_result(result, stage_seconds)

"""A real rclpy node that starts detector processes, publishes clouds to them, and records their output."""

import itertools
import subprocess
import sys
import time

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter, parameter_value_to_python
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection3DArray

from pvrcnn_ros.conversions.clouds import encode_cloud
from pvrcnn_ros.conversions.factory import new_ros_message
from pvrcnn_ros.conversions.headers import get_stamp_ns
from pvrcnn_ros.conversions.transforms import make_tf_message

CLIENT_INDICES = itertools.count()
START_TIMEOUT_S = 300


class NodeTestClient(Node):
    def __init__(self):
        super().__init__("robot", namespace=f"robot{next(CLIENT_INDICES)}")
        self.responses = {}  # Detection3DArray by stamp
        self.statuses = []  # of the detector in this namespace
        self.processes = []
        self.stamp_ns = 10**9
        self.cloud_publishers = {}
        self.tf_publishers = {}
        self.create_subscription(Detection3DArray, "pvrcnn/detections", self._record_response, 100)
        self.create_subscription(DiagnosticArray, "/diagnostics", self._record_statuses, 100)
        self.spinner = SingleThreadedExecutor()
        self.spinner.add_node(self)

    def _record_response(self, message):
        self.responses[get_stamp_ns(message)] = message

    def _record_statuses(self, message):
        self.statuses += [status for status in message.status if status.name.startswith(self.get_namespace() + "/")]

    def close(self):
        for process in self.processes:
            process.terminate()
            try:
                process.wait(10)
            finally:
                process.kill()
        self.destroy_node()

    def start_node(self, *arguments, program=("-m", "pvrcnn_ros"), wait=True, env=None, **parameters):
        command = [sys.executable, *program, "--ros-args", "-r", f"__ns:={self.get_namespace()}", *map(str, arguments)]
        command += [word for name, value in parameters.items() for word in ("-p", f"{name}:={value}")]
        process = subprocess.Popen(command, env=env)
        self.processes.append(process)
        if wait:
            expected_state = "active" if parameters.get("autostart", True) else "unconfigured"
            self.wait_until(
                lambda: self.get_diagnostic_value("state") == expected_state or process.poll() is not None,
                START_TIMEOUT_S,
            )
            assert process.poll() is None
        return process

    def wait_until(self, condition, timeout_s=60):
        deadline = time.monotonic() + timeout_s
        while not (result := condition()):
            assert time.monotonic() < deadline, [status.message for status in self.statuses[-3:]]
            self.spinner.spin_once(0.02)
        return result

    def spin_for(self, duration_s):
        deadline = time.monotonic() + duration_s
        self.wait_until(lambda: time.monotonic() > deadline, duration_s + 30)

    def get_diagnostic_value(self, key):
        return {each.key: each.value for each in self.statuses[-1].values}.get(key) if self.statuses else None

    def wait_for_diagnostic(self, text):
        """Return a status that contains `text`, among those received since the previous call returned."""
        status = self.wait_until(lambda: next((each for each in self.statuses if text in each.message), None))
        self.statuses.clear()
        return status

    def record_topic(self, message_type, topic):
        """Return a list that collects the topic's messages."""
        messages = []
        self.create_subscription(message_type, topic, messages.append, 100)
        return messages

    def create_cloud_publisher(self, topic="points", reliable=True, message_type=PointCloud2):
        if topic in self.cloud_publishers:
            self.destroy_publisher(self.cloud_publishers[topic])
        reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        publisher = self.create_publisher(message_type, topic, QoSProfile(depth=10, reliability=reliability))
        self.cloud_publishers[topic] = publisher

        def is_matched():
            subscriptions = self.get_subscriptions_info_by_topic(publisher.topic_name)
            has_reliability = any(each.qos_profile.reliability == reliability for each in subscriptions)
            return has_reliability and publisher.get_subscription_count()

        self.wait_until(is_matched)
        self.spin_for(0.3)
        return publisher

    def publish_tf(self, message, topic="/tf"):
        if topic not in self.tf_publishers:
            qos = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
            self.tf_publishers[topic] = self.create_publisher(TFMessage, topic, qos)
            self.wait_until(self.tf_publishers[topic].get_subscription_count)
            self.spin_for(0.3)
        self.tf_publishers[topic].publish(message)

    def publish_transform(self, parent, child, matrix, stamp_ns=0, topic="/tf"):
        self.publish_tf(make_tf_message(new_ros_message, stamp_ns, parent, child, matrix), topic)

    def make_cloud(self, points, frame_id="lidar"):
        """Return a cloud that is stamped 0.1 s after the previous one."""
        self.stamp_ns += 10**8
        return encode_cloud(new_ros_message, points, self.stamp_ns, frame_id)

    def wait_for_response(self, stamp_ns):
        return self.wait_until(lambda: self.responses.pop(stamp_ns, None))

    def request_detections(self, cloud):
        """Publish a PointCloud2 or (N, 4) points once, and return the response."""
        cloud = cloud if hasattr(cloud, "header") else self.make_cloud(cloud)
        self.cloud_publishers["points"].publish(cloud)
        return self.wait_for_response(get_stamp_ns(cloud))

    def call_service(self, service_type, name, request):
        client = self.create_client(service_type, f"pvrcnn/{name}")
        self.wait_until(client.service_is_ready)
        self.spin_for(0.1)
        future = client.call_async(request)
        self.wait_until(future.done, START_TIMEOUT_S)
        self.destroy_client(client)
        return future.result()

    def request_transition(self, label="", transition_id=0):
        request = ChangeState.Request()
        request.transition.label = label
        request.transition.id = transition_id
        return self.call_service(ChangeState, "change_state", request).success

    def set_node_parameter(self, name, value):
        request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        return self.call_service(SetParameters, "set_parameters", request).results[0]

    def get_node_parameters(self, names):
        values = self.call_service(GetParameters, "get_parameters", GetParameters.Request(names=names)).values
        return dict(zip(names, map(parameter_value_to_python, values), strict=True))


def get_resident_megabytes(process):
    with open(f"/proc/{process.pid}/statm") as file:
        return int(file.read().split()[1]) * 4096 / 1e6

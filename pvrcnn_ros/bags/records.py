"""A bag's topics and serialized messages."""

from __future__ import annotations

from typing import Any, NamedTuple

from rosbags.typesys.store import Typestore

from ..conversions.clouds import CLOUD_TYPE, LIVOX_TYPES
from ..conversions.detections import DETECTIONS_TYPE
from ..conversions.livox import convert_livox_cdr
from ..conversions.markers import MARKERS_TYPE
from ..conversions.tracks import TRACKS_TYPE
from ..conversions.transforms import TF_TYPE
from .types import build_typestore, get_jazzy_typestore, new_message

CDR = "cdr"
ROS1 = "ros1"
_IDL_PREFIX = "=" * 80 + "\nIDL: "
_RECORD_OVERHEAD_BYTES = 500  # the Python objects around one payload
_TRANSIENT_LOCAL = ("durability: 1", "durability: transient_local")  # before and from metadata version 9


class Topic(NamedTuple):
    name: str
    type: str
    definition: str = ""  # .msg or IDL text with that of the nested types; empty if the recording has none
    encoding: str = CDR  # of the messages
    is_latched: bool = False
    type_hash: str = ""  # RIHS01, if recorded

    @staticmethod
    def from_recorded(
        name: str, type_name: str, definition: str, encoding: str = CDR, qos: str = "", type_hash: str = ""
    ) -> Topic:
        """Normalize the topic name and the type name to ROS 2's spelling."""
        if type_name.count("/") == 1:
            type_name = type_name.replace("/", "/msg/")
        if type_name == "tf/msg/tfMessage":
            type_name = TF_TYPE
        is_latched = name.endswith("tf_static") or any(text in qos for text in _TRANSIENT_LOCAL)
        name = "/" + "/".join(filter(None, name.split("/")))
        return Topic(name, type_name, definition, encoding, is_latched, type_hash)

    @property
    def is_ros_encoded(self) -> bool:
        """False for MCAP's other encodings, such as JSON and Protobuf."""
        return self.encoding in (CDR, ROS1)

    def get_typestore(self) -> Typestore:
        """Return the types that decode this topic. Clouds and transforms are the same in every distribution."""
        if self.type in (CLOUD_TYPE, TF_TYPE) or not self.definition or self.definition.startswith(_IDL_PREFIX):
            return get_jazzy_typestore()
        return build_typestore(self.type, self.definition)


DETECTIONS_TOPIC = Topic("/pvrcnn/detections", DETECTIONS_TYPE)
MARKERS_TOPIC = Topic("/pvrcnn/markers", MARKERS_TYPE)
TRACKS_TOPIC = Topic("/pvrcnn/tracks", TRACKS_TYPE)


class Record(NamedTuple):
    topic: Topic
    log_time_ns: int
    data: bytes | memoryview

    @staticmethod
    def from_message(topic: Topic, log_time_ns: int, message: Any) -> Record:
        return Record(topic, log_time_ns, get_jazzy_typestore().serialize_cdr(message, topic.type))

    @property
    def memory_bytes(self) -> int:
        return len(self.data) + _RECORD_OVERHEAD_BYTES

    def _make_invalid_message_error(self) -> ValueError:
        return ValueError(f"a message on {self.topic.name} is not a valid {self.topic.type}")

    def to_cdr(self) -> bytes | memoryview:
        if self.topic.encoding != ROS1:
            return self.data
        try:
            return self.topic.get_typestore().ros1_to_cdr(self.data, self.topic.type)
        except Exception as error:  # generated converters raise any exception type on invalid bytes
            raise self._make_invalid_message_error() from error

    def deserialize_message(self) -> Any:
        """Return the message object, or raise ValueError. A Livox CustomMsg is returned as a PointCloud2."""
        data = self.to_cdr()
        if self.topic.type in LIVOX_TYPES:
            return convert_livox_cdr(new_message, data)
        try:
            return self.topic.get_typestore().deserialize_cdr(data, self.topic.type)
        except Exception as error:  # generated decoders raise any exception type on invalid bytes
            raise self._make_invalid_message_error() from error

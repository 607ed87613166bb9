"""The message types that neither rosbags nor the ROS 2 wheels carry."""

DEFINITIONS = {
    "vision_msgs": {
        "ObjectHypothesis": "string class_id\nfloat64 score",
        "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose",
        "BoundingBox3D": "geometry_msgs/Pose center\ngeometry_msgs/Vector3 size",
        "Detection3D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\nBoundingBox3D bbox\nstring id",
        "Detection3DArray": "std_msgs/Header header\nDetection3D[] detections",
    },
    "tf2_msgs": {"TFMessage": "geometry_msgs/TransformStamped[] transforms"},
}

# The node runs without these. Constants are omitted, as they are not part of a type's hash.
OPTIONAL_DEFINITIONS = {
    "autoware_perception_msgs": {
        "ObjectClassification": "uint8 label\nfloat32 probability",
        "Shape": "uint8 type\ngeometry_msgs/Polygon footprint\ngeometry_msgs/Vector3 dimensions",
        "TrackedObjectKinematics": (
            "geometry_msgs/PoseWithCovariance pose_with_covariance\n"
            "geometry_msgs/TwistWithCovariance twist_with_covariance\n"
            "geometry_msgs/AccelWithCovariance acceleration_with_covariance\n"
            "uint8 orientation_availability\nbool is_stationary"
        ),
        "TrackedObject": (
            "unique_identifier_msgs/UUID object_id\nfloat32 existence_probability\n"
            "ObjectClassification[] classification\nTrackedObjectKinematics kinematics\nShape shape"
        ),
        "TrackedObjects": "std_msgs/Header header\nTrackedObject[] objects",
    },
    "livox_ros_driver2": {
        "CustomPoint": "uint32 offset_time\nfloat32 x\nfloat32 y\nfloat32 z\nuint8 reflectivity\nuint8 tag\nuint8 line",
        "CustomMsg": (
            "std_msgs/Header header\nuint64 timebase\nuint32 point_num\nuint8 lidar_id\nuint8[3] rsvd\n"
            "CustomPoint[] points"
        ),
    },
}

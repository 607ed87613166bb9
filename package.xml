<?xml version="1.0"?>
<?xml-model href="http://download.ros.org/schema/package_format3.xsd" schematypens="http://www.w3.org/2001/XMLSchema"?>
<package format="3">
  <name>pvrcnn_ros</name>
  <version>0.3.0</version>
  <description>
    3D boxes from LiDAR clouds with PV-RCNN. The code and the "open" weights are Apache-2.0. The "bundled" weights were
    trained on KITTI and SemanticKITTI, and are for non-commercial use only.
  </description>
  <maintainer email="noreply@example.invalid">The pvrcnn_ros project</maintainer>
  <license>Apache-2.0</license>
  <license>CC-BY-NC-SA-4.0</license>

  <!-- torch, Numba and the other Python libraries come from pip: see the README. -->
  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>lifecycle_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2bag</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>rosbag2_storage_mcap</exec_depend>
  <exec_depend>rviz2</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <!-- On a GPU, Triton builds its launcher with gcc and Python.h. The rosdep key of apt's gcc is gcc-static. -->
  <exec_depend>gcc-static</exec_depend>
  <exec_depend>python3-dev</exec_depend>

  <!-- For `make setup`. -->
  <build_depend>python3-venv</build_depend>

  <test_depend>launch_testing</test_depend>
  <test_depend>python3-pytest</test_depend>
  <test_depend>sensor_msgs_py</test_depend>
  <test_depend>tf2_ros_py</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>

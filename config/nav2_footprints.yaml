# Merge these entries into Nav2's parameter file. See "Outputs for the rest of the robot" in docs/fusion.md.
local_costmap:
  local_costmap:
    ros__parameters:
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        # Footprints only mark cells. Keep your own source, here `scan`, in the same layer: its rays clear them again.
        observation_sources: scan footprints
        footprints:
          topic: /pvrcnn/footprints
          data_type: PointCloud2
          sensor_frame: base_link
          marking: true
          clearing: false
          min_obstacle_height: 0.0
          max_obstacle_height: 2.0
          obstacle_max_range: 15.0

collision_monitor:
  ros__parameters:
    observation_sources: [scan, footprints]
    footprints:
      type: pointcloud
      topic: /pvrcnn/footprints
      min_height: 0.0
      max_height: 2.0

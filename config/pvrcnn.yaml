# The most common settings, at their defaults. docs/node.md lists them all.
# `pvrcnn detect` and `pvrcnn eval` read this file too, with --params-file.
/**:
  ros__parameters:
    weights: bundled
    device: auto
    threads: 4
    score_threshold: auto
    target_frame: ""
    base_frame: base_link
    tracking: false
    # input_topics: [/front/points, /rear/points]
    # class_thresholds: {Car: 0.5, Pedestrian: 0.7}
    # body_box: [-0.6, -0.4, -0.8, 0.3, 0.4, 0.1]

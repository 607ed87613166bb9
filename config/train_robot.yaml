# The network of the `open` weights: a narrow, fully sparse PV-RCNN that sees all around and ignores position and intensity.
# pvrcnn_core/training/recipe.py and pvrcnn_core/model_config.py explain every key.
network:
  classes:
    - {name: Car, size: [4.3, 1.8, 1.55], z: 0.78}
    - {name: Truck, size: [7.5, 2.4, 3.0], z: 1.5}
    - {name: Pedestrian, size: [0.7, 0.65, 1.6], z: 0.8}
    - {name: Cyclist, size: [1.8, 0.65, 1.7], z: 0.85}
  lower: [-64, -64, -1.2]
  upper: [64, 64, 4.2]
  ground_z: 0
  ground_model: terrain
  field_of_view: 360
  voxel_size: [0.1, 0.1, 0.15]
  points_per_voxel: 0
  max_voxels: 0
  voxel_features: relative
  stem_kernel_size: 1
  downsampling: non_dilating
  sparse_widths: [16, 32, 48]
  sparse_depths: [1, 3, 3]
  sparse_output: 64
  bev_layout: sparse
  bev_widths: [64, 96, 128]
  bev_depths: [1, 2, 3]
  bev_output: 96
  head: centre
  proposals: {candidates: 4096, iou: 0.3, keep: 512, min_score: 0.1}
  pad_proposals: false
  keypoint_sampling: cells
  keypoints: 8192
  keypoint_margin: 0.3
  sources:
    - {level: 2, balls: [{radius: 0.3, count: 8, width: 32}]}
    - {level: 3, balls: [{radius: 0.6, count: 8, width: 32}]}
  keypoint_width: 48
  keypoint_score_width: 32
  grid_size: 4
  grid_balls: [{radius: 0.75, count: 16, width: 48}]
  roi_frame: true
  roi_width: 160
  dropout: 0
  proposal_share: 0.5
  detections: {candidates: 512, iou: 0.2, keep: 512, min_score: 0.4}

aliases: {Van: Car, Person_sitting: Pedestrian}
augmentation:
  sector_points: 16000
  mesh_scenes: 0.5
  simulated: 0.008
  mesh_objects: 24
  scanned_objects: 0.3
  paste: {Car: 7, Truck: 1, Pedestrian: 5, Cyclist: 2}
  decoys: 5
  relocate: true
  object_scale: [0.92, 1.25]
  pickups: 0.04
  darken: 0.2
  hide: 0.08
  rotation: 180
  scale: [0.96, 1.05]
  tilt: 0.2
  lift: 0.08
  undulation: 0.15
  rescan: 0.45
  noise: 0.02
losses: {centre_score: 1.5, keypoint: 0.5, refinement: 1.5}

steps: 22000
batch_size: 8
optimiser: muon
learning_rate: 0.003
warm_up: 0.02
weight_decay: 0.05
proposals: {candidates: 1024, iou: 0.45, keep: 64}
rois: 20
confidence_target: match
foreground_iou: 0.2
keypoints: [1280, 1536]

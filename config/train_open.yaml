# The `open` weights, from scratch on one CPU core. docs/weights.md gives the command.
base: robot
datasets:
  pandaset: {weight: 3, classes: [Car, Truck, Pedestrian, Cyclist], supervision: [axis, heading]}
  vlp16_yard: {weight: 1, classes: [Pedestrian], supervision: [], dense: false}
augmentation: {mesh_scenes: 0.72, scanned_objects: 0.15, mesh_people: 1200, sector_points: 11000}
steps: 6000
batch_size: 5
rois: 14
keypoints: [768, 1024]

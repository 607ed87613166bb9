# A long run on every public set, the non-commercial ones included, sized for a GPU. docs/training.md gives the command.
base: robot
datasets:
  kitti: {weight: 3}
  backgrounds: {weight: 2.5}
  pandaset: {weight: 2, classes: [Car, Truck, Pedestrian, Cyclist], supervision: [axis, heading]}
  lyft: {weight: 0.8, supervision: [axis, heading]}
  kitti360: {weight: 1, supervision: [axis]}
  vlp16_yard: {weight: 0.6, classes: [Pedestrian], supervision: [], dense: false}
  hilti_room: {weight: 0.4, dense: false}
steps: 12000
batch_size: 64
learning_rate: 0.004
seed: 1

# The paper's network and KITTI recipe. What is not named here has the paper's value too;
# pvrcnn_core/training/recipe.py and pvrcnn_core/network/config.py list every key.
epochs: 80
batch_size: 16
learning_rate: 0.01
weight_decay: 0.01
losses: {proposal: 1, keypoint: 1, refinement: 1}
augmentation:
  paste: {Car: 15, Pedestrian: 10, Cyclist: 10}
  rotation: 45
  scale: [0.95, 1.05]

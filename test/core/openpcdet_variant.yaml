# A small model whose every supported setting differs from the published ones.
CLASS_NAMES: [Cart, Person]
DATA_CONFIG:
  DATASET: WaymoDataset
  POINTS_TANH_DIM: [5]
  SHIFT_COOR: [0.5, 0, 1.25]
  POINT_CLOUD_RANGE: [-6.4, -9.6, -1, 12.8, 3.2, 2.2]
  POINT_FEATURE_ENCODING:
    encoding_type: absolute_coordinates_encoding
    src_feature_list: [x, y, z, intensity, ring, elongation]
    used_feature_list: [x, y, z, elongation, intensity]
  DATA_PROCESSOR:
    - {NAME: mask_points_and_boxes_outside_range, REMOVE_OUTSIDE_BOXES: True}
    - {NAME: transform_points_to_voxels, VOXEL_SIZE: [0.2, 0.2, 0.1], MAX_POINTS_PER_VOXEL: 3, MAX_NUMBER_OF_VOXELS: {test: 900}}
MODEL:
  NAME: PVRCNN
  VFE: {NAME: MeanVFE}
  BACKBONE_3D: {NAME: VoxelBackBone8x}
  MAP_TO_BEV: {NAME: HeightCompression, NUM_BEV_FEATURES: 128}
  BACKBONE_2D:
    NAME: BaseBEVBackbone
    LAYER_NUMS: [1, 0, 2]
    LAYER_STRIDES: [1, 2, 2]
    NUM_FILTERS: [24, 40, 48]
    UPSAMPLE_STRIDES: [1, 2, 4]
    NUM_UPSAMPLE_FILTERS: [20, 36, 8]
  DENSE_HEAD:
    NAME: AnchorHeadSingle
    CLASS_AGNOSTIC: False
    USE_DIRECTION_CLASSIFIER: True
    NUM_DIR_BINS: 4
    DIR_OFFSET: 0.3
    DIR_LIMIT_OFFSET: 0.5
    ANCHOR_GENERATOR_CONFIG:
      - &person
        class_name: Person
        anchor_sizes: [[0.7, 0.6, 1.7]]
        anchor_rotations: [0, 0.8, 1.57]
        anchor_bottom_heights: [0.1]
        align_center: True
        feature_map_stride: 8
        matched_threshold: 0.5
        unmatched_threshold: 0.35
      - {<<: *person, class_name: Cart, anchor_sizes: [[2, 1, 1.2], [3, 1.4, 2]], anchor_bottom_heights: [-0.2]}
    TARGET_ASSIGNER_CONFIG:
      {NAME: AxisAlignedTargetAssigner, BOX_CODER: ResidualCoder, MATCH_HEIGHT: False, NORM_BY_NUM_EXAMPLES: False, POS_FRACTION: -1.0, SAMPLE_SIZE: 512}
    LOSS_CONFIG: &loss {LOSS_WEIGHTS: {code_weights: [1, 1, 1, 1, 1, 1, 1]}}
  PFE:
    NAME: VoxelSetAbstraction
    POINT_SOURCE: raw_points
    SAMPLE_METHOD: FPS
    NUM_KEYPOINTS: 150
    NUM_OUTPUT_FEATURES: 90
    FEATURES_SOURCE: [x_conv3, raw_points, x_conv1, bev]
    SA_LAYER:
      raw_points: {POOL_RADIUS: [0.5, 0.9, 1.3], NSAMPLE: [5, 12, 48], MLPS: [[8], [12, 20], [24, 10]]}
      x_conv1: {DOWNSAMPLE_FACTOR: 1, POOL_RADIUS: [0.7], NSAMPLE: [9], MLPS: [[16, 24, 40]]}
      x_conv3: {DOWNSAMPLE_FACTOR: 3, INPUT_CHANNELS: 64, POOL_RADIUS: [1.9, 2.6], NSAMPLE: [16, 7], MLPS: [[30, 50], [64, 17]]}
  POINT_HEAD: {NAME: PointHeadSimple, CLASS_AGNOSTIC: True, CLS_FC: [50], LOSS_CONFIG: *loss}
  ROI_HEAD:
    NAME: PVRCNNHead
    CLASS_AGNOSTIC: True
    SHARED_FC: [70, 40, 30]
    CLS_FC: [20]
    REG_FC: [33, 64, 12]
    DP_RATIO: 0
    NMS_CONFIG:
      TEST: {NMS_TYPE: nms_normal_gpu, MULTI_CLASSES_NMS: False, NMS_PRE_MAXSIZE: 200, NMS_POST_MAXSIZE: 24, NMS_THRESH: 0.3}
    ROI_GRID_POOL: {GRID_SIZE: 3, POOL_RADIUS: [1.1, 2.3], NSAMPLE: [6, 20], MLPS: [[20, 12], [40, 40]], POOL_METHOD: avg_pool}
    TARGET_CONFIG: {BOX_CODER: ResidualCoder}
    LOSS_CONFIG: *loss
  POST_PROCESSING:
    SCORE_THRESH: 0.2
    OUTPUT_RAW_SCORE: True
    RECALL_THRESH_LIST: [0.5]
    NMS_CONFIG: {NMS_TYPE: nms_gpu, MULTI_CLASSES_NMS: False, NMS_PRE_MAXSIZE: 20, NMS_POST_MAXSIZE: 16, NMS_THRESH: 0.1}

# A small PV-RCNN++ with the residual backbone.
CLASS_NAMES: [Cart, Person]
DATA_CONFIG:
  DATASET: WaymoDataset
  POINT_CLOUD_RANGE: [-6.4, -9.6, -2, 12.8, 3.2, 2]
  POINT_FEATURE_ENCODING:
    encoding_type: absolute_coordinates_encoding
    src_feature_list: [x, y, z, intensity, ring, elongation]
    used_feature_list: [x, y, z, intensity, elongation]
  DATA_PROCESSOR:
    - {NAME: mask_points_and_boxes_outside_range, REMOVE_OUTSIDE_BOXES: True}
    - {NAME: transform_points_to_voxels, VOXEL_SIZE: [0.2, 0.2, 0.1], MAX_POINTS_PER_VOXEL: 5, MAX_NUMBER_OF_VOXELS: {test: 9000}}
MODEL:
  NAME: PVRCNNPlusPlus
  VFE: {NAME: MeanVFE}
  BACKBONE_3D: {NAME: VoxelResBackBone8x}
  MAP_TO_BEV: {NAME: HeightCompression, NUM_BEV_FEATURES: 256}
  BACKBONE_2D:
    {NAME: BaseBEVBackbone, LAYER_NUMS: [1, 1], LAYER_STRIDES: [1, 2], NUM_FILTERS: [32, 48], UPSAMPLE_STRIDES: [1, 2], NUM_UPSAMPLE_FILTERS: [32, 24]}
  DENSE_HEAD:
    NAME: CenterHead
    CLASS_AGNOSTIC: False
    CLASS_NAMES_EACH_HEAD: [[Cart, Person]]
    SHARED_CONV_CHANNEL: 40
    USE_BIAS_BEFORE_NORM: True
    NUM_HM_CONV: 2
    SEPARATE_HEAD_CFG:
      HEAD_ORDER: [center, center_z, dim, rot]
      HEAD_DICT:
        center: {out_channels: 2, num_conv: 2}
        center_z: {out_channels: 1, num_conv: 1}
        dim: {out_channels: 3, num_conv: 3}
        rot: {out_channels: 2, num_conv: 2}
    TARGET_ASSIGNER_CONFIG: {FEATURE_MAP_STRIDE: 8}
    LOSS_CONFIG: &loss {LOSS_WEIGHTS: {code_weights: [1, 1, 1, 1, 1, 1, 1]}}
    POST_PROCESSING:
      SCORE_THRESH: 0.1
      POST_CENTER_LIMIT_RANGE: [-6.4, -9.6, -2, 10, 3.2, 2]
      MAX_OBJ_PER_SAMPLE: 40
      NMS_CONFIG: &nms {NMS_TYPE: nms_gpu, MULTI_CLASSES_NMS: False, NMS_THRESH: 0.3, NMS_PRE_MAXSIZE: 100, NMS_POST_MAXSIZE: 20}
  PFE:
    NAME: VoxelSetAbstraction
    POINT_SOURCE: raw_points
    SAMPLE_METHOD: SPC
    SPC_SAMPLING: {NUM_SECTORS: 6, SAMPLE_RADIUS_WITH_ROI: 0.8}
    NUM_KEYPOINTS: 120
    NUM_OUTPUT_FEATURES: 90
    FEATURES_SOURCE: [bev, x_conv3, x_conv4, raw_points]
    SA_LAYER:
      raw_points: &pool
        NAME: VectorPoolAggregationModuleMSG
        LOCAL_AGGREGATION_TYPE: local_interpolation
        NUM_REDUCED_CHANNELS: 2
        NUM_CHANNELS_OF_LOCAL_AGGREGATION: 8
        MSG_POST_MLPS: [20]
        FILTER_NEIGHBOR_WITH_ROI: True
        RADIUS_OF_NEIGHBOR_WITH_ROI: 1.2
        NUM_GROUPS: 2
        GROUP_CFG_0: {NUM_LOCAL_VOXEL: [2, 2, 2], MAX_NEIGHBOR_DISTANCE: 0.2, NEIGHBOR_NSAMPLE: -1, POST_MLPS: [16, 12]}
        GROUP_CFG_1: {NUM_LOCAL_VOXEL: [3, 3, 2], MAX_NEIGHBOR_DISTANCE: 0.9, NEIGHBOR_NSAMPLE: 20, POST_MLPS: [24]}
      x_conv3: {<<: *pool, DOWNSAMPLE_FACTOR: 4, INPUT_CHANNELS: 64, NUM_REDUCED_CHANNELS: 16}
      x_conv4: {<<: *pool, DOWNSAMPLE_FACTOR: 8, INPUT_CHANNELS: 128, NUM_REDUCED_CHANNELS: 32, FILTER_NEIGHBOR_WITH_ROI: False}
  POINT_HEAD: {NAME: PointHeadSimple, CLASS_AGNOSTIC: True, USE_POINT_FEATURES_BEFORE_FUSION: True, CLS_FC: [32], LOSS_CONFIG: *loss}
  ROI_HEAD:
    NAME: PVRCNNHead
    CLASS_AGNOSTIC: True
    SHARED_FC: [32, 32]
    CLS_FC: [32, 32]
    REG_FC: [32, 32]
    DP_RATIO: 0.3
    NMS_CONFIG: {TEST: *nms}
    ROI_GRID_POOL:
      GRID_SIZE: 2
      NAME: VectorPoolAggregationModuleMSG
      LOCAL_AGGREGATION_TYPE: voxel_random_choice
      NUM_REDUCED_CHANNELS: 30
      NUM_CHANNELS_OF_LOCAL_AGGREGATION: 8
      MSG_POST_MLPS: [24, 20]
      NUM_GROUPS: 1
      GROUP_CFG_0: {NUM_LOCAL_VOXEL: [3, 3, 3], MAX_NEIGHBOR_DISTANCE: 1.6, NEIGHBOR_NSAMPLE: 32, POST_MLPS: [32, 32]}
    TARGET_CONFIG: {BOX_CODER: ResidualCoder}
    LOSS_CONFIG: *loss
  POST_PROCESSING: {SCORE_THRESH: 0.001, OUTPUT_RAW_SCORE: False, RECALL_THRESH_LIST: [0.5], NMS_CONFIG: *nms}

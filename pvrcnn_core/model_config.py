"""The architecture of a network and the input that it expects. The defaults are the paper's KITTI model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .geometry.voxel_grid import VoxelGrid
from .utils.types import Triple, Vector

CHANNEL_MULTIPLE = 16
FUSED_BRANCH_DEPTH = 2
_ANCHOR_YAWS = (0.0, 1.57)
GroundModelName = Literal["plane", "terrain", "none"]  # none: the points keep the height and the tilt that they have


@dataclass(frozen=True)
class ObjectClass:
    name: str
    size: Vector  # the anchor's length, width and height
    z: float  # the anchor's center height
    positive_iou: float = 0.5  # anchors that overlap a label this much learn it
    negative_iou: float = 0.35  # anchors below this learn background
    min_score: float | None = None  # its default threshold, if not that of `detections`


@dataclass(frozen=True)
class Anchor:
    size: Vector
    z: float  # of the center
    yaw: float


@dataclass(frozen=True)
class DirectionConfig:
    """The anchor head's heading classifier. Bin 0 starts at the yaw `offset - limit_offset * period`."""

    bin_count: int = 2  # 0: the regressed yaw is final
    offset: float = 0.78539
    limit_offset: float = 0.0


@dataclass(frozen=True)
class BallQueryConfig:
    """One branch of a set abstraction."""

    radius: float
    count: int
    width: int
    depth: int = FUSED_BRANCH_DEPTH  # the layer count


@dataclass(frozen=True)
class CubeConfig:
    """One branch of a VectorPool."""

    cell_counts: Triple  # x, y, z
    half_width: float
    max_count: int  # of the neighbors that interpolation chooses from; 0: as many as OpenPCDet allows
    widths: tuple[int, ...]


@dataclass(frozen=True)
class VectorPoolConfig:
    """PV-RCNN++'s aggregation, which replaces a set abstraction."""

    interpolate: bool  # a cell interpolates the three nearest sources; otherwise it takes the first source inside it
    in_channels: int
    reduced_channels: int  # the input is summed in groups to this many channels
    cell_width: int
    cubes: tuple[CubeConfig, ...]
    widths: tuple[int, ...]

    @property
    def cell_channels(self) -> int:
        return self.reduced_channels + (9 if self.interpolate else 3)


@dataclass(frozen=True)
class HeatmapConfig:
    width: int = 64
    depths: tuple[int, int, int, int, int] = (2, 2, 2, 2, 2)  # of the branches: heatmap, offset, z, size, heading
    center_bounds: tuple[Vector, Vector] | None = None  # of a proposal's center; None is the range


@dataclass(frozen=True)
class FeatureSource:
    """A source of keypoint features: level 0 is the raw points, 1 and up the sparse levels."""

    level: int
    balls: tuple[BallQueryConfig, ...]
    stride: float | None = None  # voxels per cell when positions are computed; None is 2 ** (level - 1)
    vector_pool: VectorPoolConfig | None = None  # replaces `balls`
    roi_margin: float | None = None  # only sources this near a proposal's bounding sphere are gathered


@dataclass(frozen=True)
class SelectionConfig:
    """Take the best `candidates`, drop those under `min_score`, apply NMS at `iou`, and `keep` the best survivors."""

    candidates: int
    iou: float
    keep: int
    min_score: float = 0.0
    rotated: bool = True  # False: NMS ignores yaw


@dataclass(frozen=True)
class InputSpec:
    """The input that a network was trained on. Training and inference both preprocess clouds to match it."""

    class_names: tuple[str, ...]
    lower: Vector  # of the range: x, y, z
    upper: Vector
    ground_z: float
    ground_model: GroundModelName
    point_fields: tuple[str, ...]
    intensity_convention: Literal["reflectance", "raw", "ignored"]
    field_of_view: float
    tanh_fields: tuple[str, ...] = ()
    point_shift: Vector = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class NetworkConfig:
    classes: tuple[ObjectClass, ...] = (
        ObjectClass("Car", (3.9, 1.6, 1.56), -1.0, 0.6, 0.45),
        ObjectClass("Pedestrian", (0.8, 0.6, 1.73), 0.265),
        ObjectClass("Cyclist", (1.76, 0.6, 1.73), 0.265),
    )

    # The input that the weights were trained on.
    lower: Vector = (0.0, -40.0, -3.0)
    upper: Vector = (70.4, 40.0, 1.0)
    ground_z: float = -1.73
    ground_model: GroundModelName = "plane"  # the surface that preprocessing moves to `ground_z`
    point_fields: tuple[str, ...] = ("intensity",)  # the input's columns after x, y and z
    field_of_view: float = 80.0  # degrees about +x
    array_fields: tuple[str, ...] | None = None  # the columns of a user's array after z, if not `point_fields`
    raw_intensity: bool = False  # in the sensor's own units, not reflectance
    tanh_fields: tuple[str, ...] = ()  # the fields that pass through tanh
    point_shift: Vector = (0.0, 0.0, 0.0)  # added to the points last, and subtracted from the boxes

    voxel_size: Vector = (0.05, 0.05, 0.1)
    points_per_voxel: int = 5  # 0: all
    max_voxels: int = 40_000  # 0: all
    strict_range: bool = False  # MMDetection3D also drops points on a bound, or outside in z
    # absolute: mean x, y, z and intensity in 0..1. relative: the mean's offset in its voxel, its
    # height and its bearing from the sensor; these ignore position, intensity and point order.
    voxel_features: Literal["absolute", "relative"] = "absolute"

    sparse_widths: tuple[int, ...] = (16, 32, 64, 64)
    sparse_depths: tuple[int, ...] = (2, 3, 3, 3)
    sparse_output: int = 128
    residual_blocks: bool = False  # each layer of a level after the first is a residual block of two convolutions
    stem_kernel_size: int = 3  # of the first sparse convolution
    # dilating: kernel 3 and stride 2, with an output wherever the kernel reaches an input.
    # non_dilating: kernel 2 and stride 2, with outputs at floor(index / 2) only.
    downsampling: Literal["dilating", "non_dilating"] = "dilating"

    bev_widths: tuple[int, ...] = (128, 256)
    bev_depths: tuple[int, ...] = (6, 6)
    bev_output: int = 256  # for each block of a dense backbone; in total for a sparse one
    bev_layout: Literal["dense", "sparse"] = "dense"  # sparse: only occupied cells have features and propose boxes

    head: Literal["anchor", "centre", "heatmap"] = "anchor"
    heatmap: HeatmapConfig = HeatmapConfig()
    anchors: tuple[Anchor, ...] = ()  # of the anchor head, if not two rotations of each class's
    center_anchors: bool = False  # at the cells' centers; otherwise they span the range from bound to bound
    direction: DirectionConfig = DirectionConfig()
    proposals: SelectionConfig = SelectionConfig(1024, 0.7, 100)
    pad_proposals: bool = True  # OpenPCDet also refines the all-zero boxes that pad its proposals

    keypoints: int = 2048
    keypoint_margin: float | None = None  # sample voxels this near a proposal, not all the points
    # farthest: farthest point sampling. cells: one keypoint per occupied cell of sparse level 2, at most `keypoints`.
    # sectors: farthest point sampling in each sector, of the points within the margin of a proposal's bounding sphere.
    keypoint_sampling: Literal["farthest", "cells", "sectors"] = "farthest"
    keypoint_sector_count: int = 6
    bev_source: bool = True
    sources: tuple[FeatureSource, ...] = (
        FeatureSource(0, (BallQueryConfig(0.4, 16, 16), BallQueryConfig(0.8, 16, 16))),
        FeatureSource(1, (BallQueryConfig(0.4, 16, 16), BallQueryConfig(0.8, 16, 16))),
        FeatureSource(2, (BallQueryConfig(0.8, 16, 32), BallQueryConfig(1.2, 32, 32))),
        FeatureSource(3, (BallQueryConfig(1.2, 16, 64), BallQueryConfig(2.4, 32, 64))),
        FeatureSource(4, (BallQueryConfig(2.4, 16, 64), BallQueryConfig(4.8, 32, 64))),
    )
    keypoint_width: int = 128
    keypoint_score_width: int = 256
    keypoint_score_depth: int = 2
    score_fused_keypoints: bool = False  # predict the keypoints' weights from their features after fusion

    grid_size: int = 6
    grid_balls: tuple[BallQueryConfig, ...] = (BallQueryConfig(0.8, 16, 64), BallQueryConfig(1.6, 16, 64))
    grid_vector_pool: VectorPoolConfig | None = None  # replaces `grid_balls`
    roi_frame: bool = False  # pool in the RoI's axes, and tell the head its size and bearing
    roi_width: int = 256
    roi_depths: Triple = (2, 2, 2)  # hidden layers: shared, confidence, refinement
    dropout: float = 0.3

    second_stage: bool = True
    proposal_share: float = 0.0  # the proposal score's exponent in a geometric mean with the RoI's
    detections: SelectionConfig = SelectionConfig(4096, 0.1, 500, 0.1)
    report_logits: bool = False  # with the `upstream` setting, scores are logits

    def __post_init__(self) -> None:
        balls = [*self.grid_balls, *(ball for source in self.sources for ball in source.balls)]
        widths = [*self.sparse_widths, self.sparse_output, *self.bev_widths, self.bev_output]
        widths += [self.heatmap.width]
        widths += [self.keypoint_width, self.keypoint_score_width, self.roi_width, *(b.width for b in balls)]
        if any(width <= 0 or width % CHANNEL_MULTIPLE for width in widths):
            raise ValueError(f"every width must be a positive multiple of {CHANNEL_MULTIPLE}")
        if len(self.sparse_widths) != len(self.sparse_depths) or len(self.bev_widths) != len(self.bev_depths):
            raise ValueError("widths and depths must list the same number of levels")
        counts = [*self.sparse_depths, *self.bev_depths, self.keypoints, self.grid_size, len(self.classes)]
        counts += [*self.roi_depths, *(ball.depth - 1 for ball in balls), self.proposals.keep, self.detections.keep]
        counts += [
            self.proposals.candidates,
            self.detections.candidates,
            self.keypoint_sector_count,
            *self.heatmap.depths,
        ]
        if min(*counts, *self.voxel_size, *(min(ball.count, ball.radius) for ball in balls)) <= 0:
            raise ValueError("depths, counts, radii and voxel sizes must be positive")
        if any(not 0 <= source.level <= len(self.sparse_widths) for source in self.sources):
            raise ValueError(f"source levels run from 0 to {len(self.sparse_widths)}")
        if self.stem_kernel_size not in (1, 3):
            raise ValueError(f"stem_kernel_size must be 1 or 3, not {self.stem_kernel_size}")
        if self.bev_layout == "sparse" and self.head != "centre":
            raise ValueError("bev_layout 'sparse' needs head 'centre'")
        if self.keypoint_sampling == "cells" and (self.keypoint_margin is None or self.downsampling == "dilating"):
            raise ValueError("keypoint_sampling 'cells' needs a keypoint_margin and downsampling 'non_dilating'")
        if self.keypoint_sampling == "sectors" and self.keypoint_margin is None:
            raise ValueError("keypoint_sampling 'sectors' needs a keypoint_margin")
        multiple = self.bev_stride * 2 ** (len(self.bev_widths) - 1)
        if any(cells <= 0 or cells % multiple for cells in self.grid.cells[1:]):
            raise ValueError(f"the range must span a multiple of {multiple} voxels in x and y")
        if self.grid.cells[0] < 3 * self.bev_stride:
            raise ValueError(f"the range must span at least {3 * self.bev_stride} voxels in z")

    def get_anchors(self) -> tuple[Anchor, ...]:
        """Return the anchor head's anchors at each cell."""
        return self.anchors or tuple(Anchor(each.size, each.z, yaw) for each in self.classes for yaw in _ANCHOR_YAWS)

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(object_class.name for object_class in self.classes)

    @property
    def input_spec(self) -> InputSpec:
        reads_fields = self.voxel_features == "absolute" or any(source.level == 0 for source in self.sources)
        return InputSpec(
            class_names=self.class_names,
            lower=self.lower,
            upper=self.upper,
            ground_z=self.ground_z,
            ground_model=self.ground_model,
            point_fields=self.point_fields,
            intensity_convention=("raw" if self.raw_intensity else "reflectance") if reads_fields else "ignored",
            field_of_view=self.field_of_view,
            tanh_fields=self.tanh_fields,
            point_shift=self.point_shift,
        )

    @property
    def grid(self) -> VoxelGrid:
        spans = zip(self.lower, self.upper, self.voxel_size, strict=True)
        x, y, z = (round((high - low) / size) for low, high, size in spans)
        return VoxelGrid(self.lower, self.voxel_size, (z, y, x), self.points_per_voxel, self.max_voxels)

    @property
    def bev_stride(self) -> int:
        return 2 ** (len(self.sparse_widths) - 1)

    @property
    def bev_shape(self) -> tuple[int, int]:
        return self.grid.cells[1] // self.bev_stride, self.grid.cells[2] // self.bev_stride

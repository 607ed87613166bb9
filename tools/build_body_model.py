"""Derive pvrcnn_core/simulation/body_model.npz from Anny, whose default topology is built on CC0 MakeHuman assets.

Usage: python tools/build_body_model.py (needs the `anny` package)

The full mesh is decimated by clustering, to a subset of its vertices, so one topology serves every phenotype.
"""

from __future__ import annotations

import itertools

import anny
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from pvrcnn_core.simulation.body_model import AGE_VALUES, MODEL_PATH, POSITION_UNIT, Bone
from pvrcnn_core.utils.types import Array

VERTEX_COUNT = 740
DIGIT_FUSION_RADIUS = 0.025  # meters: fingers and toes are clustered as one surface
LIMB_DENSITY = 1.3  # thin parts need closer vertices than the torso
SEX_VALUES = (0.0, 1.0)
WEIGHT_VALUES = (0.0, 0.5, 1.0)
MUSCLE_VALUES = (0.1, 0.8)
TO_BODY_FRAME = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])  # Anny faces -y

# The Anny bone at which each of our bones starts. Its descendants are merged into it, up to the next entry.
SOURCE_BONES = {"root": Bone.PELVIS, "spine04": Bone.ABDOMEN, "spine02": Bone.CHEST, "neck01": Bone.NECK}
SOURCE_BONES["head"] = Bone.HEAD
for side in ("LEFT", "RIGHT"):
    for source, target in (
        ("upperarm01", "UPPER_ARM"),
        ("lowerarm01", "FOREARM"),
        ("wrist", "HAND"),
        ("upperleg01", "THIGH"),
        ("lowerleg01", "SHIN"),
        ("foot", "FOOT"),
    ):
        SOURCE_BONES[f"{source}.{side[0]}"] = Bone[f"{side}_{target}"]


def merge_skinning_weights(model: anny.Anny) -> Array:
    """Return (vertices, bones) weights for the reduced skeleton."""
    targets: list[int] = []
    for label, parent in zip(model.bone_labels, model.bone_parents, strict=True):
        targets.append(SOURCE_BONES[label] if label in SOURCE_BONES else targets[parent])
    source_weights = model.vertex_bone_weights.numpy()
    weights = np.zeros((len(source_weights), len(Bone)))
    rows = np.arange(len(weights))[:, None]
    np.add.at(weights, (rows, np.array(targets)[model.vertex_bone_indices.numpy()]), source_weights)
    return weights


def build_surface_graph(vertices: Array, faces: Array, regions: Array) -> sparse.csr_matrix:
    """Return the graph whose shortest paths are the clustering metric."""
    extremities = np.flatnonzero(np.isin(regions, [Bone.LEFT_HAND, Bone.RIGHT_HAND, Bone.LEFT_FOOT, Bone.RIGHT_FOOT]))
    fused_edges = extremities[KDTree(vertices[extremities]).query_pairs(DIGIT_FUSION_RADIUS, output_type="ndarray")]
    edges = np.concatenate([faces[:, [0, 1]], faces[:, [1, 2]], faces[:, [2, 0]], fused_edges])
    edges = np.unique(np.sort(edges, axis=1), axis=0)
    lengths = np.linalg.norm(vertices[edges[:, 0]] - vertices[edges[:, 1]], axis=1) + 1e-9
    is_thick = np.isin(regions[edges[:, 0]], [Bone.PELVIS, Bone.ABDOMEN, Bone.CHEST, Bone.LEFT_THIGH, Bone.RIGHT_THIGH])
    lengths[~is_thick] *= LIMB_DENSITY
    graph = sparse.csr_matrix((lengths, edges.T), shape=(len(vertices),) * 2)
    return graph + graph.T


def decimate_mesh(vertices: Array, faces: Array, regions: Array) -> tuple[Array, Array]:
    """Return the indices of the kept vertices, and their triangles: the dual of a geodesic Voronoi diagram."""
    graph = build_surface_graph(vertices, faces, regions)
    components = connected_components(graph)[1]
    is_skin = components == np.bincount(components).argmax()  # the other components are the eyes and the tongue
    faces = faces[is_skin[faces[:, 0]]]
    seeds = [int(vertices[:, 2].argmax())]
    distances = np.where(is_skin, dijkstra(graph, indices=seeds[0]), 0)
    while len(seeds) < VERTEX_COUNT:
        seeds.append(int(distances.argmax()))
        distances = np.minimum(distances, dijkstra(graph, indices=seeds[-1], limit=distances.max()))
    clusters = dijkstra(graph, indices=seeds, min_only=True, return_predecessors=True)[2]
    triangles = clusters[faces]
    sorted_triangles, first_indices = np.unique(np.sort(triangles, axis=1), axis=0, return_index=True)
    triangles = triangles[first_indices[(np.diff(sorted_triangles, axis=1) > 0).all(axis=1)]]
    kept_indices, new_faces = np.unique(triangles, return_inverse=True)
    return kept_indices, new_faces.reshape(-1, 3)


def compute_smooth_normals(vertices: Array, faces: Array) -> Array:
    face_normals = np.cross(
        vertices[faces[:, 1]] - vertices[faces[:, 0]], vertices[faces[:, 2]] - vertices[faces[:, 0]]
    )
    normals = np.zeros_like(vertices)
    np.add.at(normals, faces, face_normals[:, None])
    return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-12)


def compute_rest_shape(model: anny.Anny, age: float, sex: float, weight: float, muscle: float) -> tuple[Array, Array]:
    """Return the vertices and joints of a phenotype, scaled to a stature of 1, with the soles at z = 0."""
    output = model(phenotype_kwargs={"age": age, "gender": sex, "weight": weight, "muscle": muscle, "height": 0.55})
    vertices = output["rest_vertices"][0].numpy() @ TO_BODY_FRAME.T
    source_indices = [model.bone_labels.index(label) for label in sorted(SOURCE_BONES, key=SOURCE_BONES.__getitem__)]
    joints = output["rest_bone_heads"][0].numpy()[source_indices] @ TO_BODY_FRAME.T
    joints[Bone.PELVIS] = joints[[Bone.LEFT_THIGH, Bone.RIGHT_THIGH]].mean(axis=0)
    origin = np.array([joints[Bone.PELVIS, 0], 0, vertices[:, 2].min()])
    stature = np.ptp(vertices[:, 2])
    return (vertices - origin) / stature, (joints - origin) / stature


def main() -> None:
    model = anny.Anny(skinning_method="lbs")
    faces = model.get_triangular_faces().numpy()
    weights = merge_skinning_weights(model)
    template = compute_rest_shape(model, 2 / 3, 0.5, 0.5, 0.5)[0] * 1.7
    kept_indices, new_faces = decimate_mesh(template, faces, weights.argmax(axis=1))
    axes = (AGE_VALUES, SEX_VALUES, WEIGHT_VALUES, MUSCLE_VALUES)
    shapes = []
    for phenotype in itertools.product(*axes):
        vertices, joints = compute_rest_shape(model, *phenotype)
        shapes.append(np.concatenate([joints, vertices[kept_indices]]))
    np.savez_compressed(
        MODEL_PATH,
        shapes=np.round(np.reshape(shapes, (*map(len, axes), -1, 3)) / POSITION_UNIT).astype(np.int16),
        faces=new_faces.astype(np.int16),
        normals=compute_smooth_normals(template[kept_indices], new_faces).astype(np.float16),
        weights=np.round(weights[kept_indices] * 255).astype(np.uint8),
    )
    print(f"{len(kept_indices)} vertices, {len(new_faces)} triangles, {MODEL_PATH.stat().st_size} bytes")


if __name__ == "__main__":
    main()

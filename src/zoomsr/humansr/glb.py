"""Exporting an avatar as binary glTF."""

import numpy as np
import trimesh
from PIL import Image

from zoomsr.humansr.avatar import Avatar
from zoomsr.humansr.texture import compute_atlas_coordinates


def encode_glb(avatar: Avatar) -> bytes:
    """Return the textured mesh in its rest pose."""
    body = avatar.body
    u, v = (compute_atlas_coordinates(len(body.faces)).reshape(-1, 2).T + 0.5) / len(avatar.atlas)
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=Image.fromarray(avatar.atlas), metallicFactor=0.0
    )
    visual = trimesh.visual.TextureVisuals(np.column_stack([u, 1 - v]), material)
    corners = body.vertices[body.faces].reshape(-1, 3)  # faces share no texture coordinates
    mesh = trimesh.Trimesh(
        corners, np.arange(len(corners)).reshape(-1, 3), visual=visual, process=False
    )
    return bytes(mesh.export(file_type="glb"))

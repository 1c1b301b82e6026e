"""The pose code: the pose representation that networks read and write.

Fingers are much easier to learn relative to their palm, and a palm or the head stays rigid only if it is one rotation.
A pose code therefore holds the seven torso and arm vectors, the nose vector, a 6D rotation (two axes) each for the head
and the palms, and the free finger vectors in their palm's frame. Any code decodes to a valid pose.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from .skeleton import (
    ARM_VECTORS,
    FACE_VECTORS,
    HAND_VECTORS,
    NEUTRAL_POSE,
    VECTOR_INDEX,
    compute_head_rotation_matrices,
    compute_palm_rotation_matrices,
)
from .types import Array

_DECODE_CHUNK_FRAMES = 4096
_BODY_VECTORS = np.array(
    [*(VECTOR_INDEX[name] for name in ("neck", "shoulder.L", "shoulder.R", "nose")), *ARM_VECTORS.ravel()]
)
_KNUCKLE_VECTORS = HAND_VECTORS[:, :4, 0]
_FREE_FINGER_VECTORS = np.array(
    [[index for index in hand.ravel() if index not in _KNUCKLE_VECTORS] for hand in HAND_VECTORS]
)

TORSO, ARM, HEAD, PALM, FINGER = slice(0, 12), slice(12, 24), slice(24, 30), slice(30, 42), slice(42, 108)
"""The channels of each body part in a code. Arms, palms and fingers hold the left side first."""
CODE_SIZE = FINGER.stop
SIDE_MASKS = np.zeros((2, CODE_SIZE), np.float32)
"""Row 0 is 1 on the channels of the left limb, and row 1 on those of the right limb."""
for _part in (ARM, PALM, FINGER):
    SIDE_MASKS[:, _part] = np.eye(2).repeat((_part.stop - _part.start) // 2, 1)


def _orthonormalize_axes(axes: Tensor) -> Tensor:
    """Convert ... x (X hint, Y) x 3 to rotation matrices whose rows are the axes."""
    y = normalize(axes[..., 1, :], dim=-1)
    z = normalize(torch.linalg.cross(axes[..., 0, :], y), dim=-1)
    return torch.stack([torch.linalg.cross(y, z), y, z], -2)


def encode_bone_vectors_to_pose_code(vectors: Array) -> Array:
    """Convert ... x 42 x 3 unit vectors to ... x `CODE_SIZE` in float32."""
    vectors = vectors.astype(np.float32)
    palms = compute_palm_rotation_matrices(vectors)
    axes = [frames[..., :2].swapaxes(-1, -2) for frames in (compute_head_rotation_matrices(vectors), palms)]
    parts = [vectors[..., _BODY_VECTORS, :], *axes, vectors[..., _FREE_FINGER_VECTORS, :] @ palms]
    batch_shape = vectors.shape[:-2]
    flattened = [part.reshape(*batch_shape, int(np.prod(part.shape[len(batch_shape) :]))) for part in parts]
    return np.concatenate(flattened, -1).astype(np.float32)


NEUTRAL_CODE = encode_bone_vectors_to_pose_code(NEUTRAL_POSE)


class PoseDecoder(nn.Module):
    """Differentiable conversion of ... x `CODE_SIZE` to ... x 42 x 3 unit vectors. It has no parameters."""

    def __init__(self) -> None:
        super().__init__()
        hand_vectors = np.concatenate([_KNUCKLE_VECTORS, _FREE_FINGER_VECTORS], 1).ravel()
        order = np.argsort(np.concatenate([_BODY_VECTORS, FACE_VECTORS, hand_vectors]))
        knuckles = NEUTRAL_POSE[_KNUCKLE_VECTORS] @ compute_palm_rotation_matrices(NEUTRAL_POSE)
        self.face_local = nn.Buffer(torch.tensor(NEUTRAL_POSE[FACE_VECTORS]).float(), persistent=False)
        self.knuckles_local = nn.Buffer(torch.tensor(knuckles).float(), persistent=False)
        self.vector_order = nn.Buffer(torch.tensor(order), persistent=False)

    def forward(self, code: Tensor) -> Tensor:
        """Decode in float32, whatever the dtype of `code`."""
        code = code.float()
        body = normalize(code[..., : ARM.stop].unflatten(-1, (-1, 3)), dim=-1)
        face = self.face_local @ _orthonormalize_axes(code[..., HEAD].unflatten(-1, (2, 3)))
        fingers = normalize(code[..., FINGER].unflatten(-1, (2, -1, 3)), dim=-1)
        hands_local = torch.cat([self.knuckles_local.expand(*code.shape[:-1], -1, -1, -1), fingers], -2)
        hands = hands_local @ _orthonormalize_axes(code[..., PALM].unflatten(-1, (2, 2, 3)))
        return torch.cat([body, face, hands.flatten(-3, -2)], -2)[..., self.vector_order, :]

    def decode_pose_codes_to_numpy_vectors(self, codes: Tensor) -> Array:
        """Return frames x 42 x 3, decoded in chunks because decoding takes several times the memory of its result."""
        vectors = torch.empty(len(codes), *NEUTRAL_POSE.shape)
        for chunk, output in zip(codes.split(_DECODE_CHUNK_FRAMES), vectors.split(_DECODE_CHUNK_FRAMES), strict=True):
            output.copy_(self(chunk))
        return vectors.numpy()

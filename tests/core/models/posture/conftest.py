import numpy as np
import pytest
from cospeech.core.direction import Direction
from cospeech.core.models.posture.generation import PostureConditions, generate_standing_posture_motion
from cospeech.core.models.posture.pack import load_posture_clips_and_styles
from cospeech.core.motion import Motion
from cospeech.core.skeleton import FPS, NEUTRAL_POSE


@pytest.fixture(scope="session")
def generate_take():
    """Generate posture under hanging arms, or under `vectors`, with a phrase boundary every 1.5 to 3.5 s."""

    def generate_posture_take(
        duration_s=40, style="", energy=0.0, speaking=1.0, vectors=None, boundaries=None, pack=None, **direction
    ):
        pack, frame_count = pack or load_posture_clips_and_styles(), round(duration_s * FPS)
        if boundaries is None:
            boundaries = np.random.default_rng(direction.get("seed", 0)).integers(22, 52, frame_count).cumsum()
        conditions = PostureConditions(
            pack.blend_posture_styles(style if isinstance(style, dict) else {style: 1}),
            boundaries[boundaries < frame_count],
            np.full(frame_count, energy),
            np.full(frame_count, speaking),
        )
        vectors = np.tile(NEUTRAL_POSE, (frame_count, 1, 1)) if vectors is None else vectors
        vectors, lower_body = generate_standing_posture_motion(pack, vectors, conditions, Direction(**direction))
        return Motion(vectors, lower_body=lower_body)

    return generate_posture_take

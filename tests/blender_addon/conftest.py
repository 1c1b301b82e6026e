"""Fixtures for the tests that run in Blender as a Python module."""

import numpy as np
import pytest

pytest.importorskip("bpy")

import bpy
import cospeech
from cospeech.blender_addon import compat
from cospeech.blender_addon.demo import demo_scene
from cospeech.blender_addon.demo.mannequin import add_mannequin
from cospeech.blender_addon.generation import generate, update
from cospeech.blender_addon.rig import mapping
from cospeech.blender_addon.rig.armature import read_posed_bone_direction_vectors
from cospeech.core import skeleton
from cospeech.core.motion import Motion
from cospeech.core.speech import Word
from cospeech.engine.jobs import JobResult
from cospeech.engine.requests import SpokenWordsRequest
from cospeech.retarget.curves import BoneCurve, Curves, PropertyCurve, RigSwitch


class Actor:
    """A demo mannequin, with methods that key it and measure its evaluated pose."""

    def __init__(self, existing_name=""):
        self.scene = bpy.context.scene
        self.name = existing_name or add_mannequin(self.scene.collection).name
        for bone in self.rig.pose.bones:
            bone.rotation_mode = "QUATERNION"

    @property
    def rig(self):
        """The armature, looked up by name so that it stays valid after an undo or a reload."""
        return bpy.data.objects[self.name]

    @property
    def action(self):
        return self.rig.animation_data.action

    @property
    def takes(self):
        return self.rig.cospeech.takes

    def rotate_bone(self, bone, angle_rad, frame=None):
        """Set a rotation about the bone's X axis, and key it if `frame` is given."""
        pose_bone = self.rig.pose.bones[bone]
        pose_bone.rotation_quaternion = (np.cos(angle_rad / 2), np.sin(angle_rad / 2), 0, 0)
        if frame is not None:
            pose_bone.keyframe_insert("rotation_quaternion", frame=frame)

    def sample_bone_rotations(self, bone, frames):
        rows = []
        for frame in frames:
            bpy.context.scene.frame_set(int(frame // 1), subframe=frame % 1)
            rows.append(self.rig.pose.bones[bone].rotation_quaternion.normalized())
        return np.array(rows)

    def sample_pose_vectors(self, frames=None):
        return read_posed_bone_direction_vectors(self.rig, mapping.get_bone_map(self.rig), frames)

    def read_keyframes(self, action=None):
        return {
            (fcurve.data_path, fcurve.array_index): [point.co[:] for point in fcurve.keyframe_points]
            for fcurve in compat.get_fcurves(action or self.action)
        }

    def capture_state(self):
        """Return all scene data that generating may modify, for comparison."""
        animation, scene = self.rig.animation_data, bpy.context.scene
        tracks = animation.nla_tracks if animation else ()
        bpy.context.view_layer.update()
        return (
            {action.name: self.read_keyframes(action) for action in bpy.data.actions},
            animation and (animation.action and animation.action.name, animation.action_blend_type),
            [
                (track.name, track.mute, [(strip.action.name, strip.frame_start, strip.mute) for strip in track.strips])
                for track in tracks
            ],
            [(take.name, take.is_playing) for take in self.takes],
            (self.rig.cospeech.seed, scene.frame_current, scene.timeline_markers.keys(), bpy.data.objects.keys()),
            [bone.rotation_quaternion[:] for bone in self.rig.pose.bones],
        )


class Timeline:
    """Edits the sound strips of the current scene as the sequencer does."""

    @staticmethod
    def list_sound_strips():
        strips = [strip for strip in compat.get_strips(bpy.context.scene.sequence_editor) if strip.type == "SOUND"]
        return sorted(strips, key=compat.get_sequencer_strip_frame_bounds)

    @staticmethod
    def get_strip_frames(strip):
        return compat.get_sequencer_strip_frame_bounds(strip)[:2]

    @staticmethod
    def trim_strip(strip, start, end):
        is_renamed = hasattr(strip, "left_handle")
        setattr(strip, "left_handle" if is_renamed else "frame_final_start", start)
        setattr(strip, "right_handle" if is_renamed else "frame_final_end", end)

    @staticmethod
    def move_strips(strips, offset):
        """Move the ascending `strips` in an order in which they do not collide."""
        for strip in strips[:: -1 if offset > 0 else 1]:
            attribute = "content_start" if hasattr(strip, "content_start") else "frame_start"
            setattr(strip, attribute, getattr(strip, attribute) + offset)

    @classmethod
    def cut_sound(cls, frame, offset):
        """Split at `frame`. A positive `offset` inserts silence there, and a negative one removes the next frames."""
        for split_frame in {frame, frame - min(offset, 0)}:
            for strip in cls.list_sound_strips():
                start, end = cls.get_strip_frames(strip)
                if start < split_frame < end:
                    strip.split(split_frame, "SOFT")
        for strip in cls.list_sound_strips():
            if frame <= cls.get_strip_frames(strip)[0] < frame - offset:
                compat.get_strips(bpy.context.scene.sequence_editor).remove(strip)
        cls.move_strips([strip for strip in cls.list_sound_strips() if cls.get_strip_frames(strip)[0] >= frame], offset)


@pytest.fixture
def timeline():
    return Timeline


@pytest.fixture
def create_actor():
    """Open an empty file and return `Actor`. The add-on stays registered, so that all tests share one engine."""
    cospeech.register()
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.context.scene.render.fps = 30
    return Actor


@pytest.fixture
def actor(create_actor):
    return create_actor()


@pytest.fixture
def add_speech_strip():
    """Return a function that adds `seconds` of the demo's audio, from `skip_s`, as a sound strip at `frame`."""

    def add_strip(frame=1, seconds=6, channel=1, skip_s=0):
        scene = bpy.context.scene
        editor, fps = scene.sequence_editor or scene.sequence_editor_create(), scene.render.fps
        strip = compat.get_strips(editor).new_sound("Voice", str(demo_scene.DEMO_AUDIO_PATH), 16, frame - skip_s * fps)
        Timeline.trim_strip(strip, frame, frame + seconds * fps)
        strip.channel = channel
        return strip

    return add_strip


@pytest.fixture
def speaking_actor(actor, add_speech_strip):
    """An actor with six seconds of speech from frame 1. It has no text, so the engine skips word alignment."""
    add_speech_strip()
    actor.rig.cospeech.text = "None"
    return actor


@pytest.fixture(scope="session")
def waving_motion_path(tmp_path_factory):
    """A motion file of three seconds in which both forearms wave and the whole upper body leans 0.1 rad forward."""

    def rotate_about_x(vectors, angle_rad):
        cosine, sine = np.cos(angle_rad), np.sin(angle_rad)
        return vectors @ np.array([[1, 0, 0], [0, cosine, sine], [0, -sine, cosine]])

    vectors = np.repeat(skeleton.NEUTRAL_POSE[None], 3 * skeleton.FPS + 1, axis=0)
    forearm_and_hand_vectors = np.concatenate([skeleton.ARM_VECTORS[:, 1], skeleton.HAND_VECTORS.ravel()])
    for frame, pose in enumerate(vectors):
        pose[forearm_and_hand_vectors] = rotate_about_x(pose[forearm_and_hand_vectors], -1.4 - 0.4 * np.sin(frame / 4))
    path = tmp_path_factory.mktemp("motion") / "waving.npz"
    Motion(rotate_about_x(vectors, 0.1)).save(path)
    return str(path)


@pytest.fixture
def measure_max_angle_degrees():
    def measure_max_angle(first, second):
        """Return the largest angle between corresponding rows of unit vectors or quaternions."""
        cosines = (np.asarray(first) * second).sum(-1)
        angles_rad = (
            2 * np.arccos(np.abs(cosines).clip(max=1)) if np.shape(first)[-1] == 4 else np.arccos(cosines.clip(-1, 1))
        )
        return np.degrees(angles_rad).max()

    return measure_max_angle


class StubEngine:
    """Replies to generation requests with seeded random keys, for tests of what happens to keys once they exist."""

    BONE_PARTS = (("forearm.L", "left_arm"), ("forearm.R", "right_arm"), ("chest", "torso"), ("thigh.R", "lower_body"))

    def __init__(self):
        self.switches, self.words, self.tags = (), (Word("hello", 0.5, 1.0),), ()

    def submit_and_await_engine_reply(self, request):
        yield from ()
        if isinstance(request, SpokenWordsRequest):
            return self.words, self.tags
        return [self.run_job(job) for job in request.jobs]

    def run_job(self, job):
        keying, rng = job.target.keying, np.random.default_rng(job.direction.seed)
        duration_s = max(clip.end_s for clip in job.voice.audio)
        start, end = keying.frame_range or np.round(keying.start_frame + np.array([0, duration_s * keying.fps]))
        frames = np.unique([*range(int(start), int(end), 4), int(end)])

        def create_bone_curve(bone, part):
            half_angles = rng.uniform(0.1, 0.5, len(frames))
            values = np.stack([np.cos(half_angles), np.sin(half_angles), 0 * frames, 0 * frames], 1)
            return BoneCurve(bone, "rotation_quaternion", part, (0, 1, 2, 3), frames, values, 0 * values)

        def create_property_curve(object_name, path):
            values = rng.uniform(0.2, 1, (len(frames), 1))
            return PropertyCurve(object_name, path, "face", frames, values, 0 * values)

        bone_curves = [create_bone_curve(bone, part) for bone, part in self.BONE_PARTS if part in keying.parts]
        meshes = [obj for obj in bpy.context.object.children if obj.data.shape_keys]
        property_curves = [create_property_curve(obj.name, 'key_blocks["jawOpen"].value') for obj in meshes]
        property_curves.append(create_property_curve("", '["blink"]'))
        switches = tuple(RigSwitch("", path, "left_arm", value) for path, value in self.switches)
        curves = Curves(int(start), int(end), tuple(bone_curves), switches, tuple(property_curves))
        return JobResult(Motion(skeleton.NEUTRAL_POSE[None], words=self.words), curves)


@pytest.fixture
def stub_engine(monkeypatch):
    engine = StubEngine()
    for module in (generate, update):
        monkeypatch.setattr(module, "submit_and_await_engine_reply", engine.submit_and_await_engine_reply)
    return engine


@pytest.fixture
def minimal_actor(create_actor, add_speech_strip, stub_engine, tmp_path_factory):
    """An actor without fingers, whose only mesh is the triangle "Face", and who speaks on frames 1 to 25 at 12 fps."""
    path = tmp_path_factory.getbasetemp() / "minimal_actor.blend"
    if not path.exists():
        reduce_to_minimal_actor(create_actor(), add_speech_strip)
        bpy.ops.wm.save_as_mainfile(filepath=str(path), compress=False)
    bpy.ops.wm.open_mainfile(filepath=str(path), load_ui=False)
    return create_actor(bpy.context.object.name)


def reduce_to_minimal_actor(actor, add_speech_strip):
    rig = actor.rig
    bpy.data.batch_remove([*rig.children_recursive, *bpy.data.meshes, *bpy.data.materials])
    bpy.context.view_layer.objects.active = rig
    bpy.ops.object.mode_set(mode="EDIT")
    for bone in [bone for side in "LR" for bone in rig.data.edit_bones[f"hand.{side}"].children_recursive]:
        rig.data.edit_bones.remove(bone)
    bpy.ops.object.mode_set(mode="OBJECT")
    face = bpy.data.objects.new("Face", bpy.data.meshes.new("Face"))
    face.data.from_pydata(np.eye(3).tolist(), [], [(0, 1, 2)])
    actor.scene.collection.objects.link(face)
    face.parent, rig["blink"] = rig, 0.0
    for name in ("Basis", "jawOpen", "smile"):
        face.shape_key_add(name=name).value = 0
    actor.scene.render.fps, actor.scene.frame_end = 12, 30
    add_speech_strip(seconds=2)
    rig.cospeech.sound, rig.cospeech.text, rig.cospeech.ease_s = "Channel 1", "None", 0.25

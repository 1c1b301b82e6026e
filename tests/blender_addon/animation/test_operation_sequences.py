"""Random sequences of operations and edits. After every step, the evaluated scene must satisfy four invariants:

1. Every key of the user evaluates to the value that was keyed.
2. An operation changes only its own frames and its own character.
3. A take plays where its keys are now, whatever its name, and an update moves them with their sound.
4. A bake changes no frame, and neither does going back from it.

COSPEECH_SEQUENCE_COUNT sets the number of sequences, and COSPEECH_SEQUENCE_SEED selects others.
"""

import math
import os
from copy import deepcopy

import bpy
import numpy as np
import pytest
from cospeech.blender_addon import compat
from cospeech.blender_addon.properties import get_topmost_take
from cospeech.blender_addon.rig import mapping
from cospeech.blender_addon.sequencer import sound
from cospeech.blender_addon.sequencer.speech_records import is_take_out_of_date
from cospeech.retarget.solver.geometry import RestPoseGeometry
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

EASE_FRAME_COUNT, JOIN_FRAME_COUNT = 3, 5
TAKE_LIMITS = (-14, 70)
"""Takes stay within these frames, which exceed the scene's range on both sides."""
ARM_KEY_FRAMES = (90, 100)
FRAMES = np.array([-20, *range(-11, 74, 6), *ARM_KEY_FRAMES, 120])
COLUMNS = ("object", "prop", "smile", "arm", "other_arm", "chest", "leg", "jaw", "blink")
BONES = {"prop": "foot.L", "arm": "forearm.L", "other_arm": "forearm.R", "chest": "chest", "leg": "thigh.R"}
EARLIER_KEYS = (("object", -20, 0.4), ("object", 37, 0.7), ("arm", 100, 0.3), ("arm", 120, 0.6), ("smile", 19, 0.3))
"""Keys of the action that is active before the first take, on channels that are keyed again later."""
TOLERANCE = 0.01


def get_shape_keys(rig):
    return rig.children[0].data.shape_keys


def sample_channels(rigs, frames):
    """Return rigs x frames x COLUMNS. A bone's value is its angle about X."""
    scene, rows = bpy.context.scene, []
    sources = [(rig, get_shape_keys(rig).key_blocks, [rig.pose.bones[bone] for bone in BONES.values()]) for rig in rigs]
    for frame in frames:
        scene.frame_set(int(frame))
        for rig, blocks, bones in sources:
            rotations = zip(BONES, (bone.rotation_quaternion for bone in bones), strict=True)
            values = {column: 2 * math.atan(rotation.x / rotation.w) for column, rotation in rotations}
            values |= {"object": rig.location.x, "blink": rig["blink"]}
            values |= {"smile": blocks["smile"].value, "jaw": blocks["jawOpen"].value}
            rows.append([values[column] for column in COLUMNS])
    return np.reshape(rows, (len(frames), len(rigs), len(COLUMNS))).swapaxes(0, 1)


def set_channel_value(rig, column, value):
    """Return the owner and the name of the property that was set."""
    if column == "object":
        rig.location.x = value
        return rig, "location"
    if column == "smile":
        get_shape_keys(rig).key_blocks["smile"].value = value
        return get_shape_keys(rig).key_blocks["smile"], "value"
    rig.pose.bones[BONES[column]].rotation_quaternion = (np.cos(value / 2), np.sin(value / 2), 0, 0)
    return rig.pose.bones[BONES[column]], "rotation_quaternion"


def insert_key(rig, column, frame, value):
    owner, name = set_channel_value(rig, column, value)
    assert owner.keyframe_insert(name, frame=frame)


def select_frames(*ranges, margin=EASE_FRAME_COUNT):
    masks = [(start - margin < FRAMES) & (end + margin > FRAMES) for start, end in ranges]
    return np.any([np.zeros(len(FRAMES), bool), *masks], axis=0)


class TakeOperations(RuleBasedStateMachine):
    def __init__(self, directory, timeline):
        super().__init__()
        self.directory, self.timeline, self.history = directory, timeline, []
        bpy.ops.wm.open_mainfile(filepath=str(directory / "start.blend"), load_ui=False)
        self.user_keys = {bpy.context.object.name: {}}

    @property
    def rig(self):
        return bpy.context.view_layer.objects.active

    @property
    def active_take(self):
        character = self.rig.cospeech
        return character.takes[character.take_index] if character.take_index >= 0 else None

    @property
    def voice_frames(self):
        frames = [self.timeline.get_strip_frames(strip) for strip in self.timeline.list_sound_strips()]
        return int(frames[0][0]), int(frames[-1][1])

    def sample_scene(self):
        rigs = [bpy.data.objects[name] for name in self.user_keys]
        for rig, keys in zip(rigs, self.user_keys.values(), strict=True):
            for column, _ in keys:  # A channel that has lost its only key would otherwise keep the keyed value.
                set_channel_value(rig, column, 0.05)
        return dict(zip(self.user_keys, sample_channels(rigs, FRAMES), strict=True))

    def list_current_ranges(self):
        return [(take.name, take.frames[:]) for take in self.rig.cospeech.takes if take.is_playing or take.is_baked]

    def get_unblended_margin(self):
        """Return the margin of the frames on which the active take does not crossfade with another."""
        return -EASE_FRAME_COUNT + 0.5 if len(self.list_current_ranges()) > 1 else 0

    def check_step(self, changed_frames=False):
        """Assert that only `changed_frames` of the active character changed, and that the user's keys play."""
        samples = self.sample_scene()
        for name, before in self.history[-1][0].items() if self.history else ():
            is_fixed = ~np.broadcast_to(changed_frames if name == self.rig.name else False, FRAMES.shape)
            np.testing.assert_allclose(samples[name][is_fixed], before[is_fixed], atol=TOLERANCE, err_msg=name)
        for name, keys in self.user_keys.items():
            for (column, frame), value in keys.items():
                actual = samples[name][frame == FRAMES, COLUMNS.index(column)]
                assert abs(actual - value) < TOLERANCE, (name, column, frame)
        self.history.append((samples, deepcopy(self.user_keys)))
        bpy.ops.ed.undo_push(message="Step")

    def check_operation(self, operation, *ranges, is_on_top=False, is_hold_changed=False):
        """Run `operation`, which may change `ranges`, and the frames of the takes that it starts or stops."""
        before = self.list_current_ranges()
        operation()
        after = self.list_current_ranges()
        stopped = [frames for name, frames in before if name not in dict(after)]
        started = [frames for name, frames in after if name not in dict(before)]
        # The ease of a new take on top may not change the frames of a take that plays throughout.
        continuing = [frames for name, frames in before if (name, frames) in after and frames not in ranges]
        is_eased = select_frames(*ranges, *started) & ~select_frames(*continuing, margin=0)
        is_inside = select_frames(*ranges, *started, margin=0.5) | select_frames(*stopped)
        # Without a pose of the user's, the oldest take's first and last pose are held outside the takes.
        is_hold_replaced = not self.is_posed and before[:1] != after[:1]
        is_changed = is_inside | is_eased if is_on_top else select_frames(*ranges, *stopped, *started)
        self.check_step(is_hold_replaced or is_hold_changed or is_changed)

    @initialize(start=st.sampled_from(["unposed", "posed", "animated"]))
    def create_first_take(self, start):
        self.is_posed = start != "unposed"
        if start == "posed":
            self.rig.pose.bones["forearm.R"].rotation_quaternion = (np.cos(0.2), np.sin(0.2), 0, 0)
        for column in ("other_arm", "chest") if start == "animated" else ():
            for frame, value in ((-20, 0.2), (40, -0.3), (120, 0.1)):
                insert_key(self.rig, column, frame, value)
        for column, frame, value in EARLIER_KEYS if start == "animated" else ():
            insert_key(self.rig, column, frame, value)
            self.user_keys[self.rig.name][column, frame] = value
        self.check_step()
        self.generate(0)

    @rule(seed=st.integers(0, 9))
    def generate(self, seed):
        self.check_operation(lambda: bpy.ops.cospeech.generate(seed=seed), self.voice_frames, is_on_top=True)

    @rule()
    def generate_another_take(self):
        self.check_operation(bpy.ops.cospeech.another_take, self.voice_frames, is_on_top=True)

    @rule(offset=st.integers(0, 16), length=st.integers(4, 14))
    def redo_range(self, offset, length):
        start = min(self.voice_frames[0] + offset, self.voice_frames[1] - 4)
        end, before = min(start + length, self.voice_frames[1]), self.list_current_ranges()
        bpy.ops.cospeech.generate(seed=10 + len(self.history), frame_start=start, frame_end=end)
        after = self.list_current_ranges()
        is_hold_replaced = not self.is_posed and before[:1] != after[:1]
        # A take that becomes longer eases at its new end instead of its old one.
        self.check_step(
            is_hold_replaced or select_frames((start, end), margin=0 if before == after else EASE_FRAME_COUNT)
        )

    @precondition(lambda self: self.active_take)
    @rule()
    def delete_take(self):
        self.check_operation(bpy.ops.cospeech.delete_take, self.active_take.frames[:])

    @precondition(lambda self: self.rig.cospeech.takes)
    @rule(index=st.integers(0, 5))
    def activate_take(self, index):
        index %= len(self.rig.cospeech.takes)
        frames = self.rig.cospeech.takes[index].frames[:]
        self.check_operation(lambda: setattr(self.rig.cospeech, "take_index", index), frames)

    @precondition(lambda self: self.rig.cospeech.takes)
    @rule(index=st.integers(0, 5))
    def rename_take(self, index):
        takes = self.rig.cospeech.takes
        takes[index % len(takes)].name = f"Renamed {len(self.history)}"
        self.check_step()

    @precondition(lambda self: any(take.is_playing for take in self.rig.cospeech.takes))
    @rule(goes_back=st.booleans())
    def bake(self, goes_back):
        index = self.rig.cospeech.take_index
        bpy.ops.cospeech.bake()
        self.check_step()
        if goes_back:
            self.rig.cospeech.take_index = index
            self.check_step()

    @precondition(lambda self: self.active_take)
    @rule(influence=st.sampled_from([0, 0.5, 0.75, 1]))
    def set_influence(self, influence):
        self.check_operation(lambda: setattr(self.rig.cospeech, "influence", influence), self.active_take.frames[:])

    @rule(is_linked=st.booleans())
    def duplicate_or_switch_character(self, is_linked):
        original = self.rig
        if len(self.user_keys) == 1:
            for obj in bpy.context.scene.objects:
                obj.select_set(True)
            bpy.ops.object.duplicate(linked=is_linked)
            self.user_keys[self.rig.name] = dict(self.user_keys[original.name])
        else:
            bpy.context.view_layer.objects.active = bpy.data.objects[min(self.user_keys.keys() - {original.name})]
        self.check_step()

    def has_own_actions(self):
        """Blender itself applies an edit to every user of an action, so such edits say nothing about cospeech."""
        owners = [
            owner
            for name in self.user_keys
            for owner in (bpy.data.objects[name], get_shape_keys(bpy.data.objects[name]))
        ]
        actions = [
            owner.animation_data.action for owner in owners if owner.animation_data and owner.animation_data.action
        ]
        strips = [
            strip
            for owner in owners
            if owner.animation_data
            for track in owner.animation_data.nla_tracks
            for strip in track.strips
        ]
        used_actions = actions + [strip.action for strip in strips]
        return len(set(owners)) == len(owners) and all(used_actions.count(action) == 1 for action in actions)

    @precondition(lambda self: self.has_own_actions())
    @rule(column=st.sampled_from(COLUMNS[:4]), index=st.integers(0, 5), value=st.sampled_from([0.2, 0.5, 0.9]))
    def insert_user_key(self, column, index, value):
        frame = ARM_KEY_FRAMES[index % 2] if column == "arm" else int(FRAMES[3 * index])
        bpy.context.scene.frame_set(frame)
        insert_key(self.rig, column, frame, value)
        self.user_keys[self.rig.name][column, frame] = value
        self.check_step(True)

    @precondition(lambda self: self.active_take and self.has_own_actions())
    @rule(offset=st.sampled_from([-12, -6, 6, 12]))
    def slide_take_keys(self, offset):
        take, before = self.active_take, self.history[-1][0][self.rig.name]
        start, end = take.frames
        if not (TAKE_LIMITS[0] <= start + offset and end + offset <= TAKE_LIMITS[1]):
            return
        for fcurve in [*compat.get_fcurves(take.action), *compat.get_fcurves(take.layers[0].action)]:
            if fcurve.data_path != "location" and "foot" not in fcurve.data_path and "smile" not in fcurve.data_path:
                for key in (key for key in fcurve.keyframe_points if key.co.x < min(ARM_KEY_FRAMES)):
                    for point in (key.co, key.handle_left, key.handle_right):
                        point.x += offset
                fcurve.update()
        self.check_step(True)
        assert self.active_take.frames[:] == (start + offset, end + offset)
        if self.active_take.influence == 1:
            after, column = self.history[-1][0][self.rig.name], COLUMNS.index("other_arm")
            for frame in FRAMES[
                select_frames((start, end), margin=self.get_unblended_margin()) & np.isin(FRAMES + offset, FRAMES)
            ]:
                assert abs(after[frame + offset == FRAMES, column] - before[frame == FRAMES, column]) < TOLERANCE

    @rule(frame=st.sampled_from([-10, 1, 8, 22, 44]))
    def move_sound_strip(self, frame):
        self.timeline.move_strips(self.timeline.list_sound_strips(), frame - self.voice_frames[0])
        self.check_step()

    @precondition(lambda self: self.list_current_ranges())
    @rule()
    def update_take(self):
        frames = get_topmost_take(self.rig).frames[:]
        is_hold_changed = not self.is_posed and (
            is_take_out_of_date(self.rig, bpy.context.scene) or not self.active_take
        )
        self.check_operation(bpy.ops.cospeech.update_take, frames, self.voice_frames, is_hold_changed=is_hold_changed)
        assert not is_take_out_of_date(self.rig, bpy.context.scene)

    @precondition(lambda self: self.active_take and self.has_own_actions())
    @rule(cut_index=st.sampled_from([0, 10]), offset=st.sampled_from([-4, 3]))
    def edit_take_then_cut_sound_and_update(self, cut_index, offset):
        """A cut at index 0 trims or moves the sound. The take is first brought up to date."""
        if is_take_out_of_date(self.rig, bpy.context.scene):
            self.update_take()
        take, (start, end) = self.active_take, self.voice_frames
        if not (take.frames[:] == (start, end) and take.influence == 1 and 20 <= end - start <= 27):
            return
        cut = start + cut_index
        edit_frames = [cut - min(offset, 0) + 4, *([cut - 3] if cut_index else [])]
        for frame in edit_frames:
            bpy.context.scene.frame_set(frame)
            insert_key(self.rig, "other_arm", frame, 1.5)
        self.check_step(select_frames((start, end)) | (not self.is_posed))
        margin = -self.get_unblended_margin()
        # A silence that the cut touches is regenerated with it.
        pieces = [self.timeline.get_strip_frames(strip) for strip in self.timeline.list_sound_strips()]
        join_start = max((min(last, cut) for first, last in pieces if first < cut), default=cut) - JOIN_FRAME_COUNT
        cut_end = cut - min(offset, 0)
        join_end = min(max(first, cut_end) for first, last in pieces if last > cut_end) + JOIN_FRAME_COUNT
        is_start_regenerated, is_end_regenerated = join_start - start <= 4, end - join_end < 4
        kept_frames = [
            frame
            for frame in range(start, end, 3)
            if (start + margin < frame < join_start and not is_start_regenerated)
            or (join_end <= frame < end - margin and not is_end_regenerated)
        ]
        frames = np.array([*edit_frames, *kept_frames])
        expected = sample_channels([self.rig], frames)[0]
        self.timeline.cut_sound(cut, offset)
        self.update_take()
        assert self.active_take.frames[:] == self.voice_frames
        actual = sample_channels([self.rig], frames + offset * (frames >= cut))[0]
        arm, jaw, edit_count = COLUMNS.index("other_arm"), COLUMNS.index("jaw"), len(edit_frames)
        np.testing.assert_allclose(actual[:, arm], expected[:, arm], atol=TOLERANCE)
        np.testing.assert_allclose(actual[edit_count:, jaw], expected[edit_count:, jaw], atol=TOLERANCE)

    @precondition(lambda self: len(self.history) > 1)
    @rule()
    def undo(self):
        bpy.ops.ed.undo()
        self.history.pop()
        expected, self.user_keys = deepcopy(self.history[-1])
        for name, actual in self.sample_scene().items():
            np.testing.assert_allclose(actual, expected[name], atol=TOLERANCE)

    @rule()
    def save_and_reopen(self):
        path = str(self.directory / "saved.blend")
        bpy.ops.wm.save_as_mainfile(filepath=path, compress=False)
        bpy.ops.wm.open_mainfile(filepath=path, load_ui=False)
        self.check_step()
        del self.history[:-1]


@pytest.fixture
def memoize_rig_and_file_analysis(monkeypatch):
    """Compute only once what depends on just the rest pose or the sound file, which no rule changes."""
    results, initialize_geometry = {}, RestPoseGeometry.__init__

    def memoize_function(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(
            module,
            name,
            lambda *arguments: results[name] if name in results else results.setdefault(name, function(*arguments)),
        )

    def initialize_geometry_once(geometry, rig, bone_map):
        if (key := (rig.rest.tobytes(), repr(bone_map))) not in results:
            initialize_geometry(geometry, rig, bone_map)
            results[key] = dict(vars(geometry))
        vars(geometry).update(results[key], rig=rig)

    monkeypatch.setattr(RestPoseGeometry, "__init__", initialize_geometry_once)
    memoize_function(mapping, "map_bones_to_humanoid_roles")
    memoize_function(sound, "find_matching_audio_stream_index")


@pytest.mark.usefixtures("memoize_rig_and_file_analysis")
def test_random_operation_sequences_keep_the_invariants(minimal_actor, timeline, tmp_path):
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "start.blend"), compress=False)
    machine_settings = settings(
        max_examples=int(os.environ.get("COSPEECH_SEQUENCE_COUNT", "20")),
        stateful_step_count=10,
        deadline=None,
        database=None,
        phases=["generate"],
        suppress_health_check=list(HealthCheck),
    )
    create_machine = seed(int(os.environ.get("COSPEECH_SEQUENCE_SEED", "0")))(
        lambda: TakeOperations(tmp_path, timeline)
    )
    run_state_machine_as_test(create_machine, settings=machine_settings)

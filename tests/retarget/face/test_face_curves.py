import numpy as np
import pytest
from cospeech.retarget.curves import Curves, KeyingOptions
from cospeech.retarget.face.bones import FaceBones
from cospeech.retarget.face.builder import add_face_curves
from cospeech.retarget.face.face_rig import PropertyTarget
from cospeech.retarget.face.mapping import build_face_rig, choose_face_shape_keys_or_bones
from cospeech.retarget.math.signals import evaluate_hermite_spline
from cospeech.retarget.reference_rig import build_reference_rig
from cospeech.retarget.solver.geometry import RestPoseGeometry
from cospeech.tests.retarget.face.synthetic_faces import make_babble, make_face_motion

RIG, BONE_MAP = build_reference_rig()
NO_BONES = FaceBones(RestPoseGeometry(RIG, BONE_MAP), {})
OCULUS = "sil PP FF TH DD kk CH SS nn RR aa E I O U"
ARKIT = "jawOpen mouthClose mouthFunnel mouthPucker mouthSmileLeft mouthSmileRight"
DAZ = "AA EE EH ER F IH IY K L M OW S SH T TH UW W"


def add_prefix(prefix, names):
    return [prefix + name for name in names.split()]


def key_face(face, names, keying=None, assignments=None, teeth_names=(), frames=None):
    """Return the curve of each shape, for a head with the shapes `names`. Those of the teeth have a prefix."""
    shapes = [PropertyTarget("Head", name, name) for name in names]
    shapes += [PropertyTarget("Teeth", f"Teeth/{name}", name) for name in teeth_names]
    assigned = {channel: (PropertyTarget("Head", name, name),) for channel, name in (assignments or {}).items()}
    face_rig = build_face_rig(
        choose_face_shape_keys_or_bones(shapes, NO_BONES, (), lambda _: True), assigned, lambda _: None
    )
    keying = keying or KeyingOptions(start_frame=0)
    frames = frames or (0, round(keying.start_frame + (len(face.values) - 1) * keying.fps / face.fps))
    curves = add_face_curves(Curves(*frames, ()), face, face_rig, RIG, keying).property_curves if face_rig else ()
    return {curve.data_path: curve for curve in curves}


def evaluate_curve(curve, frames):
    return evaluate_hermite_spline(curve.frames, curve.values, curve.slopes, np.asarray(frames, float))[:, 0]


def get_active_shapes(channels, names, **options):
    curves = key_face(make_face_motion({channel: [1.0] for channel in channels.split()}), names, **options)
    return {name: round(float(curve.values[0, 0]), 2) for name, curve in curves.items() if curve.values[0, 0] > 0.005}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (add_prefix("viseme_", OCULUS), "viseme_PP viseme_aa viseme_U"),
        (add_prefix("VISEME_", OCULUS.upper()), "VISEME_PP VISEME_AA VISEME_U"),
        (add_prefix("vrc.v_", "sil pp ff th dd kk ch ss nn rr aa e ih oh ou"), "vrc.v_pp vrc.v_aa vrc.v_ou"),
        ([f"VI_{index:02}_{name}" for index, name in enumerate(OCULUS.split())], "VI_01_PP VI_10_aa VI_14_U"),
        (add_prefix("Face.M_F00_000_Fcl_MTH_", "A I U E O Close Joy"), "MTH_Close MTH_A MTH_U"),
        (add_prefix("Genesis8Female__eCTRLv", DAZ), "vM vAA vUW"),
        (add_prefix("facs_ctrl_v", DAZ), "vM vAA vUW"),
        (add_prefix("", "EE Er IH Ah Oh W_OO S_Z Ch_J F_V TH T_L_D_N B_M_P K_G_H_NG AE R"), "B_M_P Ah W_OO"),
        (add_prefix("V_", "Open Explosive Dental_Lip Tight_O Tight Wide Lip_Open"), "V_Explosive V_Open V_Tight_O"),
        (add_prefix("", "あ い う え お ん"), "ん あ う"),
    ],
)
def test_each_naming_convention_plays_one_shape_for_each_sound(names, expected):
    for channel, suffix in zip(("viseme_PP", "viseme_aa", "viseme_U"), expected.split(), strict=True):
        weights = get_active_shapes(channel, [*names, "Hair_A", "Belly", "Mouth_Open"])
        assert [name.endswith(suffix) for name, weight in weights.items() if weight > 0.5] == [True]
        assert "Hair_A" not in weights


@pytest.mark.parametrize("name", ["eyeBlinkLeft", "blendShape1.eyeBlink_L", "Eye_Blink_L", "Fcl_EYE_Close_L"])
def test_left_blink_closes_only_the_left_eye(name):
    names = [name, name.replace("Left", "Right").replace("_L", "_R"), "Blink"]
    assert get_active_shapes("eyeBlinkLeft", names) == {name: 1}


def test_shapes_that_are_not_a_face_get_no_keys():
    assert not key_face(make_babble()[0], ["Key 1", "Hair_A", "Hair_E", "Cape_O", "Skirt_I", "Bag_U", "Open", "Tight"])


def test_a_head_with_visemes_and_arkit_opens_once_and_teeth_without_visemes_follow():
    names = [*ARKIT.split(), *add_prefix("viseme_", OCULUS)]
    assert get_active_shapes("viseme_aa", names, teeth_names=["jawOpen"]) == {"viseme_aa": 1, "Teeth/jawOpen": 0.62}
    teeth_names = ["viseme_aa", "jawOpen"]
    assert get_active_shapes("viseme_aa", names, teeth_names=teeth_names) == {"viseme_aa": 1, "Teeth/viseme_aa": 1}


def test_five_vowels_approximate_consonants_and_close_on_p():
    assert get_active_shapes("viseme_SS", list("AIUEO")).keys() == {"I"}
    assert not get_active_shapes("viseme_PP", list("AIUEO"))


def test_without_mouth_close_the_jaw_closes_instead():
    assert not get_active_shapes("jawOpen mouthClose", ["jawOpen", "mouthFunnel", "mouthPucker"])


@pytest.mark.parametrize(
    "names", [ARKIT.split(), add_prefix("viseme_", OCULUS), add_prefix("V_", "Open Explosive Wide Tight")]
)
def test_an_assigned_shape_replaces_the_automatic_mouth_for_its_viseme_only(names):
    assignments = {"viseme_aa": "Yawn"}
    assert get_active_shapes("viseme_aa", names, assignments=assignments) == {"Yawn": 1}
    assert get_active_shapes("viseme_O", names, assignments=assignments) == get_active_shapes("viseme_O", names)


@pytest.mark.parametrize("tolerance", [0, 0.02, 0.2])
@pytest.mark.parametrize("fps", [12, 24000 / 1001, 24, 25, 60])
def test_closures_and_blinks_are_complete_on_the_nearest_frame(fps, tolerance):
    face, closure_times_s, blink_times_s = make_babble(seconds=30)
    curves = key_face(face, [*add_prefix("viseme_", OCULUS), "Blink"], KeyingOptions(fps, 0.37, tolerance=tolerance))
    closure_frames, blink_frames = (np.round(0.37 + times_s * fps) for times_s in (closure_times_s, blink_times_s))
    assert evaluate_curve(curves["viseme_PP"], closure_frames).min() > 0.99
    assert evaluate_curve(curves["viseme_aa"], closure_frames).max() < 0.01
    assert evaluate_curve(curves["Blink"], blink_frames).min() > 0.99
    for curve in curves.values():
        values = evaluate_curve(curve, np.arange(0, 30 * fps, 0.25))
        assert -1e-6 < values.min() <= values.max() < 1 + 1e-6
        assert abs(evaluate_curve(curve, np.arange(round(29.2 * fps), 30 * fps))).max() < 0.01


def test_keys_are_sparse_and_within_the_tolerance():
    track = np.clip(np.sin(np.arange(2400) / 8) + 0.3 * np.sin(np.arange(2400) / 13), 0, 1)
    curves = key_face(make_face_motion({"browInnerUp": track}), ["browInnerUp", "browDownLeft"])
    assert len(curves["browInnerUp"].frames) < len(track) / 6
    assert abs(evaluate_curve(curves["browInnerUp"], range(2400)) - track).max() <= 0.0501
    assert curves["browDownLeft"].frames.tolist() == [0, 2399]


def test_a_faint_viseme_during_speech_costs_no_keys():
    faint = 0.04 * (np.arange(240) % 10 == 5)
    curves = key_face(make_face_motion({"viseme_aa": 0.8 - faint, "viseme_E": faint}), add_prefix("viseme_", OCULUS))
    assert curves["viseme_E"].frames.tolist() == [0, 239]


@pytest.mark.parametrize("seed", range(5))
def test_no_frame_of_a_random_viseme_exceeds_the_tolerance(seed):
    track = np.convolve(np.random.default_rng(seed).normal(0.1, 0.3, 600), np.hanning(7), "same").clip(0, 1)
    curve = key_face(make_face_motion({"viseme_aa": track}), add_prefix("viseme_", OCULUS))["viseme_aa"]
    errors = abs(evaluate_curve(curve, range(600)) - track)
    assert errors.max() <= 0.0501
    assert errors[track == 0].max() <= 0.0051


def test_a_frame_range_has_keys_on_both_ends_with_the_values_of_the_whole_take():
    face, keying = make_babble()[0], KeyingOptions(start_frame=0, tolerance=0)
    whole, part = (key_face(face, ARKIT.split(), keying, frames=frames)["jawOpen"] for frames in (None, (31, 77)))
    assert part.frames[[0, -1]].tolist() == [31, 77]
    assert np.allclose(part.values, whole.values[31:78])

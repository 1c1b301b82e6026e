"""Write the format 1 fixtures with the code of commit 1886587. It does not run on later commits.

    mkdir -p /tmp/fixture/cospeech && git archive 1886587 | tar -x -C /tmp/fixture/cospeech
    PYTHONPATH=/tmp/fixture python generate_fixtures.py     # Python 3.11 with that commit's constraints.txt

The output is in /tmp/fixture/data. Manifests, packs and .blend files store absolute paths under /tmp/fixture, which
the tests relocate. The inputs are the demo's mannequin and voice, and synthetic motion.
"""

import json
import math
import shutil
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import bpy
import cospeech
import numpy as np
import soundfile
import torch
from cospeech import cli
from cospeech.blender_addon import compat, demo, mapping
from cospeech.blender_addon.mannequin import add_mannequin
from cospeech.core.audio import read_audio
from cospeech.core.conditions import Conditions, draw_drift, draw_performer, draw_variants
from cospeech.core.direction import Pin
from cospeech.core.features import ACCENT, FEATURE_SIZE
from cospeech.core.gestures import MEANINGS, TAGS
from cospeech.core.seeg.words import RESERVED, Vocabulary
from cospeech.core.skeleton import ARMS, FPS, NEUTRAL, unit
from cospeech.core.speech import SAMPLE_RATE, Tag, Word
from cospeech.retarget.mapping.roles import to_roles
from cospeech.settings import Settings
from cospeech.training.corpus import Corpus, Entry, Recording, write_recording
from cospeech.training.job import preset_settings
from cospeech.training.loop import Schedule
from cospeech.training.train import learn_style, train
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from scipy.ndimage import gaussian_filter1d
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM

DATA = Path("/tmp/fixture/data")
LINE_S = 6.3
FRAME_STEP = 5
POSE_FRAMES = [1, 20, 45, 70, 100, 130, 150, 175]
WORDS = ("hello,", "and", "welcome!", "yesterday,", "I", "no", "my", "hands.")
WORD_MEANINGS = {"hello,": "greeting", "yesterday,": "past", "I": "me", "no": "no"}

SEEG_OVERRIDES = {"width": 8, "decoder_width": 4, "batch": 4, "windows": 2, "validations": 1, "ema": 0.0, "steps": 30}
TOKENIZER_OVERRIDES = {
    "codes": 16, "code_size": 8, "width": 32, "encoder_layers": 1, "decoder_layers": 1, "steps": 30, "batch_size": 4,
    "window_steps": 16, "validations": 1,
}  # fmt: skip
GESTRAN_OVERRIDES = {
    "backbone": str(DATA / "backbone"), "width": 16, "adapter_dilations": [1], "refiner_dilations": [1], "lora_rank": 2,
    "text_tokens": 8, "phrase_steps": 24, "batch_size": 4, "word_batch_size": 32, "scripts": False, "validations": 1,
    "steps": 30, "doubt": 0.2, "temperature": 0.4,
}  # fmt: skip
TAKE_SETTINGS = {
    "model": "gestran", "style": "Presenter", "seed": 41, "sound": "Voice", "text": "Ann", "speaker": "Ann",
    "addressee": "Listener", "blend_style": "Shy", "blend": 0.25, "energy": 0.5, "width": -0.25, "handedness": 0.75,
    "temperature": 0.5, "tolerance": 0.0625, "influence": 0.875, "ease_s": 0.75, "fingers": False, "head": False,
    "ik": True, "collisions": False, "markers": True, "device": "cpu",
}  # fmt: skip
PANEL_SETTINGS = TAKE_SETTINGS | {"left_arm": False, "right_arm": False, "torso": False}
"""No take can have every body part off, so only the panel differs from the defaults in every setting."""


def write_line(path, start_s, end_s):
    """Write a section of the demo's voice, and its word times beside it."""
    samples = read_audio(demo.VOICE)[round(start_s * SAMPLE_RATE) : round(end_s * SAMPLE_RATE)]
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, SAMPLE_RATE)
    segments = json.loads(demo.VOICE.with_suffix(".json").read_text())["segments"]
    segments = [segment | {"speaker": "Ann"} for segment in segments if start_s <= segment["start"] < end_s - 1]
    for item in (item for segment in segments for item in (segment, *segment["words"])):
        item["start"], item["end"] = round(item["start"] - start_s, 3), round(item["end"] - start_s, 3)
    path.with_suffix(".json").write_text(json.dumps({"segments": segments}))


def synthesize_recording(seed, frame_count=60):
    """The left forearm moves on accents and the right one on labelled words. Every stored array is non-trivial."""
    rng = np.random.default_rng(seed)
    features, meanings = np.zeros((frame_count, FEATURE_SIZE), np.float32), np.zeros(frame_count, int)
    features[rng.random(frame_count) < 0.1, ACCENT.start] = 1
    words = [Word(str(rng.choice(WORDS)), frame / FPS, (frame + 5) / FPS) for frame in range(0, frame_count - 5, 6)]
    for word in (word for word in words if word.text in WORD_MEANINGS):
        meanings[round(word.start_s * FPS) : round(word.end_s * FPS)] = 1 + MEANINGS.index(WORD_MEANINGS[word.text])
    vectors = np.tile(NEUTRAL, (frame_count, 1, 1))
    vectors[:, ARMS[0, 1], 1] -= 6 * gaussian_filter1d(features[:, ACCENT.start], 2)
    vectors[:, ARMS[1, 1], 1] -= 2 * gaussian_filter1d((meanings > 0) * 1.0, 2)
    conditions = replace(
        Conditions.undirected(features, tuple(words), np.ones(1)),
        performer=draw_performer(rng),
        variants=draw_variants(features, rng),
        drift=draw_drift(frame_count, rng),
        tags=np.where(np.arange(frame_count) // 5 == 4, 1 + TAGS.index("shrug"), 0),
        pin_frames=np.array([40]),
        rest_pose=NEUTRAL.astype(np.float32),
    )
    return Recording(conditions, unit(vectors), meanings, None if seed else rng.normal(0, 0.1, 800))


def write_corpus():
    rows = [("validation", "Ann"), ("train", "Ann"), ("train", "Ben")]
    entries = [Entry(f"{index:06}", split, name.lower(), name, 60) for index, (split, name) in enumerate(rows)]
    for index, entry in enumerate(entries):
        write_recording(DATA / "corpus", entry.name, synthesize_recording(index))
    Corpus(DATA / "corpus", {"Ann": "First style", "Ben": "Second style"}, entries, "Synthetic motion.").save()


def write_backbone():
    tokens = ["<s>", "<unk>", ",", ".", "!", *(word.strip(",.!") for word in WORDS)]
    tokenizer = Tokenizer(models.WordLevel({token: index for index, token in enumerate(tokens)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = LlamaConfig(vocab_size=len(tokens), num_hidden_layers=2, bos_token_id=0, **sizes)
    LlamaForCausalLM(config).save_pretrained(DATA / "backbone")
    tokenizer.save(str(DATA / "backbone/tokenizer.json"))


def interrupt_training(stage, progress_fraction):
    if progress_fraction > 0.6:
        raise KeyboardInterrupt


def clear_discriminator(checkpoint_path):
    """Zero the unused discriminator, over half of the file, so that it compresses. Its keys and shapes remain."""
    with safe_open(checkpoint_path, "pt") as file:
        metadata = file.metadata()
    tensors = {
        key: torch.zeros_like(tensor) if key.startswith("network/1.") else tensor.clone()
        for key, tensor in load_file(checkpoint_path).items()
    }
    save_file(tensors, checkpoint_path, metadata)


def write_packs():
    corpus, words = DATA / "corpus", [word.strip(",.!").lower() for word in WORDS]
    for name in ("seeg_pack", "interrupted_run"):
        Vocabulary(words, torch.randn(RESERVED + len(words), 8)).save(DATA / name)
    train("seeg", corpus, DATA / "seeg_pack", changes=SEEG_OVERRIDES)
    train("tokenizer", corpus, DATA / "gestran_pack", changes=TOKENIZER_OVERRIDES)
    train("gestran", corpus, DATA / "gestran_pack", changes=GESTRAN_OVERRIDES)
    style_overrides = {"steps": 20, "batch_size": 16, "generated_minutes": 0.2}
    learn_style(DATA / "seeg_pack", "Hero", corpus, DATA / "learned_style_pack", style_overrides, "cpu")
    resumed = SEEG_OVERRIDES | {"steps": 6, "validations": 2, "adversarial": 0.0, "alignment": 0.0}
    with suppress(KeyboardInterrupt):
        train("seeg", corpus, DATA / "interrupted_run", changes=resumed, progress=interrupt_training)
    clear_discriminator(DATA / "interrupted_run/training/seeg.checkpoint")
    for name in ("seeg_pack", "gestran_pack"):
        shutil.rmtree(DATA / name / "training")
    for name in ("learned_style_pack", "interrupted_run"):
        (DATA / name / "prompter.safetensors").unlink(missing_ok=True)  # a copy of the one in seeg_pack
    return {
        "seeg": SEEG_OVERRIDES,
        "tokenizer": TOKENIZER_OVERRIDES,
        "gestran": GESTRAN_OVERRIDES,
        "style": style_overrides,
        "interrupted_run": resumed,
    }


def write_training_settings():
    """Every key that `cospeech train --set` accepted, with the default preset's value."""
    lines = []
    for target in ("tokenizer", "prompter", "seeg", "lexical", "gestran", "fgd", "style"):
        settings = asdict(Schedule()) | preset_settings(target, "bundled")
        lines += [f"[{target}]", *(f"{name} = {json.dumps(value)}" for name, value in settings.items()), ""]
    (DATA / "training_settings.toml").write_text("\n".join(lines))


def write_motions():
    """Each case holds keyword arguments of `cospeech.generate`. A pin or rest pose is an index into `poses`."""
    raised = NEUTRAL.copy()
    raised[ARMS[:, 1]] = [0, -0.8, 0.6]
    styles = ("Conversational", "Presenter", "Calm", "Energetic", "Assertive", "Shy")
    directions = {
        "default": {},
        "sliders": {"seed": 7, "performer_seed": 2, "energy": 0.6, "width": -0.4, "handedness": 0.5, "turn_rad": 0.4},
        "tags": {"seed": 1, "tags": [["shrug", 1.0, 1.3], ["big", 3.0, 3.4], ["rest", 4.5, 6.0]]},
        "pins": {"seed": 2, "pins": [[45, 0]], "rest_pose": 0},
    }
    cases = {}
    for model in ("seeg", "gestran", "seeg_pack", "gestran_pack"):
        cases |= {f"{model}-{name}": {"model": model} | direction for name, direction in directions.items()}
        pairs = zip(styles[1::2], styles[::2], strict=True) if "_" not in model else [("Ben", "Ann")]
        for style, blend_style in pairs:
            cases[f"{model}-{style}"] = {"model": model, "style": style, "blend_style": blend_style, "blend": 0.3}
    cases["learned_style_pack-Hero"] = {"model": "learned_style_pack", "style": "Hero", "seed": 3}
    cases["learned_style_pack-blend"] = {"model": "learned_style_pack", "style": "Ben", "blend_style": "Hero"}
    arrays = {"poses": raised[None].astype(np.float32)}
    for name, case in cases.items():
        keywords = case | {
            "model": DATA / case["model"] if "_" in case["model"] else case["model"],
            "tags": tuple(Tag(*tag) for tag in case.get("tags", ())),
            "pins": tuple(Pin(frame, arrays["poses"][index]) for frame, index in case.get("pins", ())),
            "rest_pose": arrays["poses"][case["rest_pose"]] if "rest_pose" in case else None,
        }
        motion = cospeech.generate(DATA / "line.flac", DATA / "line.json", device="cpu", **keywords)
        arrays[name] = motion.vectors[::FRAME_STEP].astype(np.float16)
        cases[name] = {"keywords": case, "gestures": [tag.name for tag in motion.gestures]}
    np.savez_compressed(DATA / "expected_motion.npz", **arrays)
    motion = cospeech.generate(DATA / "lines/greet.ogg", DATA / "lines/greet.json", tags=(Tag("greeting", 0.3, 0.6),))
    motion.save(DATA / "motion.npz")
    return cases


def create_character():
    """The mannequin, with its mesh decimated to keep the files small."""
    bpy.ops.wm.read_homefile(use_empty=True, use_factory_startup=True)
    armature = add_mannequin(bpy.context.scene.collection)
    [body] = armature.children
    decimate = body.modifiers.new("Decimate", "DECIMATE")
    decimate.ratio = 0.015
    with bpy.context.temp_override(object=body):
        bpy.ops.object.modifier_apply(modifier=decimate.name)
    return armature


def rotate_bone(armature, name, angle_rad, frame=None):
    bone = armature.pose.bones[name]
    bone.rotation_quaternion = (math.cos(angle_rad / 2), math.sin(angle_rad / 2), 0, 0)
    if frame is not None:
        bone.keyframe_insert("rotation_quaternion", frame=frame)


def sample_bone_tails(armature, frames):
    """Frames x bones x 3, with the bones sorted by name."""
    rows = []
    for frame in frames:
        bpy.context.scene.frame_set(frame)
        rows.append([armature.pose.bones[name].tail[:] for name in sorted(armature.pose.bones.keys())])
    return np.array(rows, np.float32)


def write_scene():
    armature, operators = create_character(), bpy.ops.cospeech
    scene, state = bpy.context.scene, armature.cospeech
    listener = bpy.data.objects.new("Listener", None)
    listener.location = (1.5, -2, 1.5)
    scene.collection.objects.link(listener)
    soundfile.write(DATA / "voice.ogg", read_audio(DATA / "line.flac"), SAMPLE_RATE)
    operators.add_sound(filepath=str(DATA / "voice.ogg"))
    [strip] = compat.strips(scene.sequence_editor)
    strip.name = "Voice"
    strip.sound.pack()
    (DATA / "voice.ogg").unlink()
    operators.import_subtitles(filepath=str(DATA / "line.json"))
    mapping.correct(armature, {"left.pinky": ("ring.01.L", "ring.02.L"), "left.ring": ("pinky.01.L", "pinky.02.L")})
    operators.save_mapping(filepath=str(DATA / "mapping_preset.json"))
    for frame, angle_rad in ((1, 0.0), (80, -0.5), (175, 0.2)):
        rotate_bone(armature, "thigh.L", angle_rad, frame)
        rotate_bone(armature, "chest", angle_rad / 4, frame)
    armature.animation_data.action.name = "Own Animation"
    rotate_bone(armature, "shin.R", 0.3)
    rotate_bone(armature, "forearm.L", 0.9)
    operators.set_rest_pose()
    scene.frame_set(70)
    rotate_bone(armature, "forearm.L", 1.4)
    operators.pin_pose()
    scene.frame_set(100)
    operators.add_gesture(gesture="shrug")
    operators.generate(seed=5, style="Calm")
    operators.generate(**TAKE_SETTINGS)
    rotate_bone(armature, "foot.R", 0.4, 45)  # a key that the user adds to a take
    for name, value in PANEL_SETTINGS.items():
        setattr(state, name, listener if name == "addressee" else value)
    assert all(value != PANEL_SETTINGS[name] for name, value in asdict(Settings()).items())
    path = str(DATA / "scene.blend")
    bpy.ops.wm.save_as_mainfile(filepath=path, compress=True)

    bpy.ops.wm.open_mainfile(filepath=path)
    armature, scene = bpy.data.objects["Mannequin"], bpy.context.scene
    state = armature.cospeech
    expected = {
        "panel_settings": PANEL_SETTINGS,
        "take_settings": [json.loads(take.settings) for take in state.takes],
        "markers": [[marker.name, marker.frame] for marker in scene.timeline_markers],
        "roles": to_roles(mapping.bone_map(armature)),
        "frames": POSE_FRAMES,
    }
    poses = {"second_take": sample_bone_tails(armature, POSE_FRAMES)}
    state.take_index = 0
    poses["first_take"] = sample_bone_tails(armature, POSE_FRAMES)
    operators.generate(seed=9, tolerance=0)
    poses["new_take"] = sample_bone_tails(armature, POSE_FRAMES)
    for _ in range(3):
        operators.delete_take()
    poses["no_take"] = sample_bone_tails(armature, POSE_FRAMES)
    np.savez_compressed(DATA / "expected_pose.npz", **poses)
    return expected


def write_batches():
    armature = create_character()
    rotate_bone(armature, "forearm.L", 0.5, 1)
    idle = armature.animation_data.action
    idle.name, idle.use_fake_user, armature.animation_data.action = "Idle", True, None
    bpy.ops.wm.save_as_mainfile(filepath=str(DATA / "hero.blend"), compress=True)
    (DATA / "jobs.csv").write_text(
        "name,audio,text,model,style,seed,energy,blend_amount,lead_in,tail,output\n"
        "custom,lines/greet.ogg,lines/greet.json,,Calm,12,0.5,0.25,0.1,0.2,sheet/custom.bvh\n"
        'words,lines/greet.ogg,"Hello, and welcome!",,,,,,,,sheet/words.npz\n'
    )
    character = ["--blend", "{data}/hero.blend", "--idle", "Idle", "--no-fingers", "--tolerance", "0.1"]
    commands = {
        "motion": ["{data}/lines", "-o", "{data}/output/motion", "--style", "Presenter", "--seed", "4"],
        "sheet": ["{data}/jobs.csv", "-o", "{data}/output"],
        "clips": ["{data}/lines", "-o", "{data}/output/clips", "--format", "npz", *character],
        "library": ["{data}/lines", "-o", "{data}/output/library.blend", *character],
        "edited_library": ["{data}/lines", "-o", "{data}/output/edited_library.blend", *character],
    }
    for arguments in commands.values():
        assert cli.main(["batch", *(argument.format(data=DATA) for argument in arguments)]) == 0
    bpy.ops.wm.open_mainfile(filepath=str(DATA / "output/edited_library.blend"))
    compat.fcurves(bpy.data.actions["greet"])[0].keyframe_points[0].co.y += 0.1
    bpy.ops.wm.save_mainfile(compress=True)
    return commands


def main():
    shutil.rmtree(DATA, ignore_errors=True)
    torch.manual_seed(0)
    write_line(DATA / "line.flac", 0, LINE_S)
    write_line(DATA / "lines/greet.ogg", 0.7, 2.3)
    write_line(DATA / "lines/welcome.ogg", 0.8, 2.2)
    write_corpus()
    write_backbone()
    write_training_settings()
    expected = {"tags": TAGS, "frame_step": FRAME_STEP, "training_overrides": write_packs()}
    expected["motion_cases"] = write_motions()
    cospeech.register()
    expected |= {"scene": write_scene(), "batch_commands": write_batches()}
    cospeech.unregister()
    for backup in DATA.rglob("*.blend1"):
        backup.unlink()
    (DATA / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()

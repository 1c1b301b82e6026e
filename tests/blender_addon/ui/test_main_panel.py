"""Draws the panels on a mock layout that validates its arguments as Blender's does."""

import json
import shutil
import subprocess
import sys
from types import MethodType, SimpleNamespace

import bpy
import pytest
from cospeech.blender_addon import task_runner
from cospeech.blender_addon.engine import packs
from cospeech.blender_addon.generation import style, warmup
from cospeech.blender_addon.ui import main_panel, mapping_panel, subpanels, widgets
from cospeech.blender_addon.ui.preferences_panel import CospeechPreferences
from cospeech.core.downloads import ALIGNER_MODEL, LANGUAGE_MODEL
from cospeech.core.models.pack import Pack
from cospeech.core.settings import SETTING_NAMES

LAYOUT_FUNCTIONS = bpy.types.UILayout.bl_rna.functions
ICONS = LAYOUT_FUNCTIONS["label"].parameters["icon"].enum_items.keys()
PANEL_CLASSES = vars(main_panel) | vars(subpanels)
PANEL_NAMES = [name for name in PANEL_CLASSES if name.startswith(("COSPEECH_PT", "COSPEECH_MT"))]


class MockLayout:
    def __init__(self):
        self.drawn_strings = []

    def __getattr__(self, function):
        def record_call(*arguments, **keywords):
            assert set(keywords) <= set(LAYOUT_FUNCTIONS[function].parameters.keys())
            assert keywords.get("icon", "NONE") in ICONS
            if function == "prop":
                getattr(*arguments)
            elif function == "operator":
                assert getattr(bpy.ops.cospeech, arguments[0].partition(".")[2]).get_rna_type().description
            elif function == "menu":
                assert hasattr(bpy.types, arguments[0])
            self.drawn_strings += [value for value in (*arguments, keywords.get("text")) if isinstance(value, str)]
            return self

        return record_call


@pytest.fixture
def draw_panels(monkeypatch):
    monkeypatch.setattr(widgets, "_estimate_panel_characters_per_line", lambda: 500)

    def draw(*names):
        layout = MockLayout()
        for panel_class in (PANEL_CLASSES[name] for name in names):
            if not hasattr(panel_class, "poll") or panel_class.poll(bpy.context):
                panel = SimpleNamespace(layout=layout)
                if hasattr(panel_class, "draw_subpanel_controls"):
                    panel.draw_subpanel_controls = MethodType(panel_class.draw_subpanel_controls, panel)
                panel_class.draw(panel, bpy.context)
        return layout.drawn_strings

    return draw


@pytest.fixture
def user_pack_directory(monkeypatch, tmp_path):
    monkeypatch.setattr(packs, "get_user_model_pack_directory", lambda: tmp_path / "packs")


def test_enabling_the_addon_imports_no_heavy_modules():
    """The timeout also catches a reference that outlives unregistering, which makes bpy 4.5 hang at exit."""
    script = (
        "import sys, bpy, cospeech; cospeech.register();"
        "print('loaded', [name for name in ('torch', 'scipy', 'cospeech.core.skeleton') if name in sys.modules])"
    )
    assert (
        "loaded []"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120).stdout
    )


def test_empty_scene_offers_the_demo_character(create_actor, draw_panels):
    assert "cospeech.add_demo_character" in draw_panels("COSPEECH_PT_main")


def test_only_three_settings_show_before_the_first_take_unless_more_are_requested(speaking_actor, draw_panels):
    def list_drawn_settings():
        drawn_strings = draw_panels(*(name for name in PANEL_NAMES if name.startswith("COSPEECH_PT")))
        return [name for name in drawn_strings if name in speaking_actor.rig.cospeech.bl_rna.properties]

    assert list_drawn_settings() == ["sound", "style_menu", "model_menu"]
    assert not mapping_panel.COSPEECH_PT_mapping.poll(bpy.context)
    bpy.context.window_manager.cospeech_show_all = True
    assert {"seed", "energy", "speaker"} <= set(list_drawn_settings())
    assert mapping_panel.COSPEECH_PT_mapping.poll(bpy.context)
    bpy.context.window_manager.cospeech_show_all = False


def test_model_list_says_what_each_model_is_good_for(actor):
    names = [bpy.types.UILayout.enum_item_name(actor.rig.cospeech, "model_menu", index) for index in "01"]
    assert [name.partition(": ")[0] for name in names] == ["SEEG", "GesTran"]
    assert all(name.partition(": ")[2] for name in names)


def test_subpanels_show_all_settings_after_a_take(speaking_actor, draw_panels, waving_motion_path):
    bpy.ops.cospeech.import_motion(filepath=waving_motion_path)
    bpy.ops.cospeech.pin_pose()
    bpy.ops.cospeech.set_rest_pose()
    speaking_actor.rig.cospeech.blend_menu = "1"
    drawn_strings = draw_panels(*PANEL_NAMES)
    assert set(SETTING_NAMES) - set(drawn_strings) == {"model", "style", "blend_style"}  # these three are drop-downs
    assert {"cospeech.another_take", "cospeech.remove_pin", "cospeech.clear_rest_pose"} <= set(drawn_strings)


def test_panel_shows_missing_input_and_errors(actor, add_speech_strip, draw_panels):
    assert any("no sound strip" in text for text in draw_panels("COSPEECH_PT_main"))
    add_speech_strip()
    with pytest.raises(RuntimeError):
        bpy.ops.cospeech.generate(style="Operatic")
    assert any("no style 'Operatic'. Choose one of" in text for text in draw_panels("COSPEECH_PT_main"))


def test_download_is_offered_with_its_size_only_for_models_that_need_it(
    speaking_actor, draw_panels, monkeypatch, tmp_path
):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.delenv("COSPEECH_MODELS", raising=False)
    Pack(tmp_path / "pack", "gestran", {"Plain": ""}, {}).save_model_pack_manifest()
    task_runner.run_task_to_completion(
        warmup.preload_model_and_align_speech(str(tmp_path / "pack"), "cpu", "", "None", "")
    )
    button_labels = [f"Download ({download.size_mb} MB)" for download in (ALIGNER_MODEL, LANGUAGE_MODEL)]
    assert [label in draw_panels("COSPEECH_PT_main") for label in button_labels] == [True, False]
    speaking_actor.rig.cospeech.model = str(tmp_path / "pack")
    assert [label in draw_panels("COSPEECH_PT_main") for label in button_labels] == [True, True]
    assert not list(tmp_path.rglob("*.safetensors"))


def test_added_pack_provides_its_styles_and_is_stored_by_name(speaking_actor, user_pack_directory, tmp_path):
    pack_directory = shutil.copytree(Pack.load_model_pack_manifest("seeg").directory, tmp_path / "Studio é")
    manifest = json.loads((pack_directory / "pack.json").read_text())
    manifest["styles"] = {f"Our {name}": text for name, text in manifest["styles"].items()}
    (pack_directory / "pack.json").write_text(json.dumps(manifest))
    character = speaking_actor.rig.cospeech
    character.style_menu = "1"
    bpy.ops.cospeech.add_pack(directory=str(pack_directory))
    shutil.rmtree(pack_directory)
    assert (character.model, character.style) == ("Studio é", "")
    character.style_menu = "1"
    assert character.style == list(manifest["styles"])[1]
    assert bpy.ops.cospeech.generate() == {"FINISHED"}
    with pytest.raises(RuntimeError, match=r"pack\.json"):
        bpy.ops.cospeech.add_pack(directory=str(tmp_path))


def test_style_learned_from_animation_is_added_to_a_user_pack(speaking_actor, user_pack_directory, waving_motion_path):
    with pytest.raises(RuntimeError, match="no animation to learn from"):
        bpy.ops.cospeech.learn_style(name="Hero")
    for speaking_actor.scene.frame_start in (1, 92):
        bpy.ops.cospeech.import_motion(filepath=waving_motion_path)
    bundled_styles, character = list(Pack.load_model_pack_manifest("seeg").styles), speaking_actor.rig.cospeech
    with pytest.raises(RuntimeError, match="a name other than"):
        bpy.ops.cospeech.learn_style(name=bundled_styles[0].upper())
    for name in ("Hero", "Villain"):
        character.model = "seeg"
        style.learn_style_from_armature(speaking_actor.rig, speaking_actor.scene, name, overrides={"steps": 2})
    assert (character.model, character.style) == ("SEEG with my styles", "Villain")
    assert list(packs.open_model_pack_manifest(character.model).styles) == [*bundled_styles, "Hero", "Villain"]
    assert bpy.ops.cospeech.generate() == {"FINISHED"}


def test_mapping_panel_shows_the_bones_of_each_role(actor, monkeypatch):
    monkeypatch.setattr(widgets, "_estimate_panel_characters_per_line", lambda: 500)
    layout = MockLayout()
    layout.panel = lambda name, default_closed: (layout, layout)
    mapping_panel.COSPEECH_PT_mapping.draw(SimpleNamespace(layout=layout), bpy.context)
    assert {"Left Arm", "forearm.L", "thumb.03.R", "cospeech.save_mapping"} <= set(layout.drawn_strings)


def test_preferences_keep_their_stored_names(create_actor):
    assert {"torch", "python", "wheels", "models"} <= set(CospeechPreferences.bl_rna.properties.keys())

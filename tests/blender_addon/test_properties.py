"""The RNA identifiers of `Object.cospeech`, which .blend files and library overrides store."""

import pytest
from cospeech.blender_addon.properties import (
    CharacterProperties,
    PinProperties,
    TakeProperties,
    get_armature_addon_properties,
)
from cospeech.core.settings import SETTING_NAMES


@pytest.mark.parametrize(
    ("group", "identifiers"),
    [
        (TakeProperties, "name action underlay settings channels performer_seed frames influence plays layers"),
        (PinProperties, "frame pose"),
        (CharacterProperties, "format takes pins rest_pose shown_markers targets own_action own_pose ground"),
        (CharacterProperties, " ".join(SETTING_NAMES)),
    ],
    ids=["take", "pin", "character", "settings"],
)
def test_stored_identifiers_are_registered(create_actor, group, identifiers):
    assert set(identifiers.split()) <= set(group.bl_rna.properties.keys())


def test_attribute_names_read_and_write_the_stored_identifiers(actor):
    character = get_armature_addon_properties(actor.rig)
    take = character.takes.add()
    take.is_playing, character.own_pose = True, "{}"
    assert (take.plays, character.user_pose_json) == (True, "{}")

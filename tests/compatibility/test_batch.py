"""A batch that 0.1.0 finished stays finished in any Blender version, and a changed input is still detected."""

import csv
from importlib.util import find_spec

import pytest
from cospeech.cli.main import main

BLENDER_BATCHES = ("clips", "library", "edited_library")
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="a batch without a character generates in this process")


@pytest.fixture
def run_batch(request, data_directory, expected, tmp_path):
    """Repeat one of the generator's batch commands, and return the report's rows by line name."""

    def run_batch_command(batch_name, *extra_arguments):
        if batch_name in BLENDER_BATCHES:
            request.getfixturevalue("bpy")
        arguments = [argument.format(data=data_directory) for argument in expected["batch_commands"][batch_name]]
        assert main(["batch", *arguments, *extra_arguments, "--report", str(tmp_path / "report.csv")]) == 0
        return read_report(tmp_path / "report.csv")

    return run_batch_command


def read_report(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def get_statuses(rows):
    return {name: row["status"] for name, row in rows.items()}


def read_outputs(data_directory):
    paths = (data_directory / "output").rglob("*")
    return {path: path.read_bytes() for path in paths if path.suffix in (".npz", ".bvh", ".blend")}


@pytest.mark.parametrize(
    ("batch_name", "report_path"),
    [
        ("motion", "motion/report.csv"),
        ("sheet", "report.csv"),
        ("clips", "clips/report.csv"),
        ("library", "library.report.csv"),
    ],
)
def test_finished_batch_is_skipped_and_reports_the_same_values(batch_name, report_path, run_batch, data_directory):
    outputs, stored_rows = read_outputs(data_directory), read_report(data_directory / "output" / report_path)
    for _ in range(2):  # the first run may migrate the manifests
        rows = run_batch(batch_name)
        assert rows == {
            name: row | {"status": "skipped", "output": rows[name]["output"]} for name, row in stored_rows.items()
        }
    assert read_outputs(data_directory) == outputs


@pytest.mark.parametrize("batch_name", [pytest.param("motion", marks=needs_torch), "clips"])
def test_changed_text_remakes_only_its_line(batch_name, run_batch, data_directory):
    text_path = data_directory / "lines/greet.json"
    text_path.write_text(text_path.read_text().replace("Hello", "Goodbye"))
    assert get_statuses(run_batch(batch_name)) == {"greet": "made", "welcome": "skipped"}
    assert get_statuses(run_batch(batch_name)) == {"greet": "skipped", "welcome": "skipped"}


@pytest.mark.parametrize("batch_name", [pytest.param("motion", marks=needs_torch), "clips", "library"])
def test_changed_setting_remakes_every_line(batch_name, run_batch):
    assert get_statuses(run_batch(batch_name, "--energy", "0.5")) == {"greet": "made", "welcome": "made"}


@needs_torch
def test_changed_cell_remakes_only_its_row(run_batch, data_directory):
    sheet_path = data_directory / "jobs.csv"
    sheet_path.write_text(sheet_path.read_text().replace(",0.1,0.2,", ",0.1,0.3,"))
    assert get_statuses(run_batch("sheet")) == {"custom": "made", "words": "skipped"}


def test_edited_output_file_is_kept(run_batch, data_directory):
    (data_directory / "output/motion/greet.npz").write_bytes(b"edited")
    assert get_statuses(run_batch("motion")) == {"greet": "kept", "welcome": "skipped"}


def test_edited_action_is_kept_and_the_unedited_one_is_replaceable(run_batch):
    assert get_statuses(run_batch("edited_library", "--seed", "1")) == {"greet": "kept", "welcome": "made"}


def test_actions_with_unchanged_inputs_are_not_generated_again(run_batch, data_directory):
    outputs, rows = read_outputs(data_directory), run_batch("edited_library")
    assert get_statuses(rows) == {"greet": "kept", "welcome": "skipped"}
    assert "changed" not in rows["greet"]["message"]
    assert read_outputs(data_directory) == outputs
    text_path = data_directory / "lines/greet.json"
    text_path.write_text(text_path.read_text().replace("Hello", "Goodbye"))
    assert get_statuses(run_batch("library")) == {"greet": "made", "welcome": "skipped"}


def save_character_with_a_prop(bpy, data_directory):
    bpy.ops.wm.open_mainfile(filepath=str(data_directory / "hero.blend"), load_ui=False)
    bpy.data.objects.new("Hat", None).use_fake_user = True
    bpy.ops.wm.save_mainfile()


def test_saving_the_character_file_remakes_no_action(bpy, run_batch, data_directory):
    save_character_with_a_prop(bpy, data_directory)
    assert get_statuses(run_batch("library")) == {"greet": "skipped", "welcome": "skipped"}


def test_update_that_changes_derived_rig_data_remakes_no_action(bpy, run_batch, data_directory, monkeypatch):
    monkeypatch.setattr("cospeech.blender_addon.rig.skin._SAMPLE_COUNT", 4000)
    assert get_statuses(run_batch("edited_library")) == {"greet": "kept", "welcome": "skipped"}
    save_character_with_a_prop(bpy, data_directory)
    rows = run_batch("library")
    assert get_statuses(rows) == {"greet": "kept", "welcome": "kept"}
    assert "--regenerate" in rows["greet"]["message"]


def test_changed_text_is_detected_after_an_update_that_changes_derived_rig_data(
    bpy, run_batch, data_directory, monkeypatch
):
    text_path = data_directory / "lines/greet.json"
    for sample_count, old_word, new_word in ((4000, "Hello", "Goodbye"), (3000, "Goodbye", "Farewell")):
        monkeypatch.setattr("cospeech.blender_addon.rig.skin._SAMPLE_COUNT", sample_count)
        text_path.write_text(text_path.read_text().replace(old_word, new_word))
        assert get_statuses(run_batch("library")) == {"greet": "made", "welcome": "skipped"}


def test_regenerate_replaces_a_finished_action_but_not_an_edited_one(run_batch):
    assert get_statuses(run_batch("edited_library", "--regenerate")) == {"greet": "kept", "welcome": "made"}


def test_character_digest_is_the_same_in_every_blender_version(bpy, data_directory):
    from cospeech.batch.lines import BatchLine
    from cospeech.blender_addon.batch.clips import hash_characters_in_blend_file

    [digest] = hash_characters_in_blend_file([BatchLine()], data_directory / "hero.blend").values()
    assert digest[:16] == "e71adfd21725b143"


def test_changed_character_remakes_the_actions(bpy, run_batch, data_directory):
    bpy.ops.wm.open_mainfile(filepath=str(data_directory / "hero.blend"), load_ui=False)
    bpy.data.objects["Mannequin"].cospeech.energy = 0.5
    bpy.ops.wm.save_mainfile()
    assert get_statuses(run_batch("library")) == {"greet": "made", "welcome": "made"}


@pytest.mark.parametrize(("note", "expected_code"), [(b"", 0), (b"approved", 1)])
def test_stored_report_is_replaced_only_if_it_is_unmodified(note, expected_code, data_directory, expected):
    report_path = data_directory / "output/motion/report.csv"
    report_path.write_bytes(content := report_path.read_bytes().replace(b",\r\n", b"," + note + b"\r\n"))
    arguments = [argument.format(data=data_directory) for argument in expected["batch_commands"]["motion"]]
    assert main(["batch", *arguments]) == expected_code
    assert (report_path.read_bytes() == content) == bool(note)

from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("batch", "blender_addon", "cli", "core", "engine", "retarget", "training")


def test_no_directory_has_more_than_20_modules():
    module_counts = Counter(path.parent for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    assert len(module_counts) >= len(PACKAGES)
    assert {directory: count for directory, count in module_counts.items() if count > 20} == {}


def test_the_root_has_at_most_5_modules():
    assert len(list(ROOT.glob("*.py"))) <= 5

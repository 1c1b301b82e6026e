import math

import pytest
from cospeech.core.errors import CospeechError
from cospeech.core.formats import reject_newer_format_version


@pytest.mark.parametrize("version", [0, 1, 2])
def test_current_and_older_versions_are_accepted(version):
    reject_newer_format_version(version, 2, "a.json")


@pytest.mark.parametrize("version", [3, 2.5, math.inf])
def test_newer_version_error_names_source_and_versions(version):
    with pytest.raises(CospeechError, match=rf"a\.json .*newer cospeech \(format {version};.* up to 2"):
        reject_newer_format_version(version, 2, "a.json")


@pytest.mark.parametrize("version", ["1", None, [1]])
def test_non_numeric_version_raises_type_error(version):
    with pytest.raises(TypeError, match="format must be a number"):
        reject_newer_format_version(version, 2, "a.json")

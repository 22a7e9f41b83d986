import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def imported_by(code):
    script = f"{code}\nimport sys; print(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    )


def test_the_core_imports_neither_napari_nor_qt():
    files = (path.relative_to(ROOT / "src").with_suffix("") for path in (ROOT / "src").rglob("*.py"))
    core = [".".join(file.parts).removesuffix(".__init__") for file in files if file.parts[1] != "gui"]
    modules = imported_by("import " + ", ".join(core))
    assert "torch" in modules
    assert not modules & {"napari", "qtpy", "magicgui", "superqt", "PyQt6", "PySide6"}


@pytest.mark.parametrize("module", ["napari_fewshot.cli", "napari_fewshot.gui.panel"])
def test_the_panel_and_the_help_do_not_wait_for_torch(module):
    assert "torch" not in imported_by(f"import {module}")


def test_the_manifest_is_valid():
    from npe2 import PluginManifest

    manifest = PluginManifest.from_distribution("napari-fewshot")
    manifest.validate_imports()
    assert [widget.display_name for widget in manifest.contributions.widgets] == ["Few-shot segmentation"]
    assert (ROOT / "napari.yaml").resolve() == ROOT / "src/napari_fewshot/napari.yaml"


def test_the_python_examples_in_the_docs_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.DOTALL)
    exec("\n".join(examples), {})
    assert (tmp_path / "labels.tif").exists()

"""Diagnostics of the Python that runs the models. Blender sends them to the engine; the command runs them directly."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module, metadata

from ..core.errors import CospeechError
from ..core.models.pack import Pack
from ..core.models.registry import MODELS, list_model_downloads
from ..core.types import Progress, ignore_progress
from .requirements import REQUIRED_LIBRARIES, has_nvidia_driver

_EXTRAS = {
    "blender": ("bpy", "`demo` and `batch`"),
    "train": ("librosa", "`compose`, `train` and `evaluate`"),
    "ray": ("ray", "`batch --ray`"),
}


@dataclass(frozen=True)
class DiagnosticResult:
    """The result of one check. `str` formats it for the terminal."""

    subject: str
    state: str
    remedy: str = ""
    is_fatal: bool = False
    """Whether generation fails until this problem is fixed."""

    def __str__(self) -> str:
        label = "FAIL" if self.is_fatal else "note" if self.remedy else "ok"
        return f"{label:5}{self.subject}: {self.state}" + (f"\n     {self.remedy}" if self.remedy else "")


@dataclass(frozen=True)
class DiagnosticsRequest:
    """Check the libraries, the device, the bundled packs and the downloadable models."""

    reinstall_hint: str
    """Instructions for reinstalling the libraries in this kind of installation."""

    def execute_request(self, progress: Progress = ignore_progress) -> tuple[DiagnosticResult, ...]:
        """Return all results. The device and the models are checked only if every library imports."""
        system = f"{platform.python_version()} on {platform.system()} {platform.machine()}"
        results = [DiagnosticResult("Python", system)]
        for index, name in enumerate(REQUIRED_LIBRARIES):
            progress(f"Checking {name}", index / len(REQUIRED_LIBRARIES))
            results.append(self._check_library_imports(name))
        if not any(result.is_fatal for result in results):
            results += [self._diagnose_compute_device(), *_check_bundled_model_files()]
        return tuple(results)

    def _check_library_imports(self, name: str) -> DiagnosticResult:
        try:
            import_module(name)
            return DiagnosticResult(name, metadata.version(name))
        except Exception as error:  # A broken extension module may raise any exception.
            return DiagnosticResult(name, str(error).strip().partition("\n")[0], self.reinstall_hint, is_fatal=True)

    def _diagnose_compute_device(self) -> DiagnosticResult:
        import torch

        from .gpu_check import measure_gpu_cpu_pose_difference_deg, verify_gpu_output_matches_cpu

        if torch.cuda.is_available():
            try:
                (torch.ones(1, device="cuda") + 1).item()
                gpu = torch.cuda.get_device_properties(0)
                verify_gpu_output_matches_cpu("seeg")
                return DiagnosticResult(
                    "Device",
                    f"{gpu.name}, compute capability {gpu.major}.{gpu.minor}, {gpu.total_memory / 2**30:.0f} GB, "
                    f"CUDA {torch.version.cuda}, {measure_gpu_cpu_pose_difference_deg('seeg'):.2f} "
                    "degrees from the CPU's motion",
                )
            except RuntimeError as error:
                cause = str(error).partition("\n")[0]
                return DiagnosticResult("Device", f"CPU, because the GPU fails: {cause}", "Update the NVIDIA driver.")
        if not has_nvidia_driver():
            return DiagnosticResult("Device", f"CPU, {torch.get_num_threads()} threads")
        if torch.version.cuda:
            remedy = f"Update the NVIDIA driver to one for CUDA {torch.version.cuda}, and check CUDA_VISIBLE_DEVICES."
            return DiagnosticResult("Device", "CPU, because torch finds no usable GPU", remedy)
        return DiagnosticResult("Device", "CPU, because this torch was built without CUDA", self.reinstall_hint)


def _check_bundled_model_files() -> Iterator[DiagnosticResult]:
    from safetensors import SafetensorError, safe_open

    for model in MODELS:
        try:
            pack = Pack.load_model_pack_manifest(model)
            if not (files := list(pack.directory.glob("*.safetensors"))):
                raise CospeechError("its weights are missing")
            for file in files:
                safe_open(file, "np")
            yield DiagnosticResult(f"Pack {model}", ", ".join(pack.styles))
        except (CospeechError, SafetensorError) as error:
            yield DiagnosticResult(f"Pack {model}", str(error), "Install cospeech again.", is_fatal=True)
    for download in list_model_downloads():
        directory = download.find_local_directory()
        yield DiagnosticResult(
            download.title, str(directory or "not downloaded"), "" if directory else download.download_instructions
        )


def check_optional_packages() -> Iterator[DiagnosticResult]:
    """Yield the version, or the installation command, of each optional extra of a pip installation."""
    for extra, (package, commands) in _EXTRAS.items():
        try:
            yield DiagnosticResult(package, metadata.version(package))
        except metadata.PackageNotFoundError:
            yield DiagnosticResult(
                package, "not installed", f'For {commands}, run `pip install ".[{extra}]"` in the clone.'
            )

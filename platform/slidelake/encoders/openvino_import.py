"""Importing OpenVINO without its usage reporting."""

import sys
from types import ModuleType


def import_openvino() -> ModuleType:
    """OpenVINO with its usage reporting off. Import it no other way.

    It reports on import, and has no switch but a file in the user's home. It does fall back to
    a silent stub when its telemetry package cannot be imported.
    """
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    module: ModuleType = openvino
    return module

"""OpenVINO, imported without its telemetry. No other module may import it first.

`import openvino` also imports its converter, `openvino.tools.ovc`, which sends an event to
Google Analytics. OpenVINO works without the converter if that import fails, so it is blocked
during the import, which must therefore be eager. No user setting is read or changed.
"""

import sys

_CONVERTER_MODULE = "openvino.tools.ovc"

sys.modules.setdefault(_CONVERTER_MODULE, None)  # type: ignore[arg-type]
try:
    import openvino
finally:
    if sys.modules[_CONVERTER_MODULE] is None:
        del sys.modules[_CONVERTER_MODULE]

__all__ = ["openvino"]

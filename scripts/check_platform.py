"""Says at once what pip would find out after a long download: that torch or numba has no build for this machine."""

import platform
import sys

OLDEST_PYTHON, NEWEST_PYTHON, OLDEST_MACOS = (3, 11), (3, 14), 14

if not OLDEST_PYTHON <= sys.version_info[:2] <= NEWEST_PYTHON:
    sys.exit(f"fitserve needs Python 3.11 to 3.14, not {platform.python_version()}. Try: make run PYTHON=python3.13")
if sys.platform == "darwin" and (
    platform.machine() != "arm64" or int(platform.mac_ver()[0].split(".")[0]) < OLDEST_MACOS
):
    sys.exit("On a Mac, fitserve needs Apple silicon and macOS 14 or later. On another, use docker compose.")

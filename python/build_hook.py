"""Builds the Rust half of the wheel, for `pip install` and `make dist`."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CargoBuild(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Under pip there is no .venv, and the plugin links against the compiler in the build environment.
        has_venv = Path(self.root, ".venv/ready").exists()
        environment = os.environ | ({} if has_venv else {"IREE_PYTHON": sys.executable})
        subprocess.run(["make", "--no-print-directory", "binaries"], cwd=self.root, env=environment, check=True)
        build_data["pure_python"] = False
        build_data["tag"] = "cp311-abi3-" + sysconfig.get_platform().replace("-", "_")

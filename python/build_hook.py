"""Builds the Rust half of the wheel, for `pip install` and `make dist`."""

import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMMANDS = ["iree-collectives-compile", "run_rank"]
PLUGIN = "libiree_collectives_plugin.so"


class CargoBuild(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Under pip there is no .venv, and the plugin links against the compiler in the build environment.
        has_venv = Path(self.root, ".venv/ready").exists()
        environment = os.environ | ({} if has_venv else {"IREE_PYTHON": sys.executable})
        folder = environment.get("CARGO_TARGET_DIR", "target")
        make = ["make", "--no-print-directory", "binaries", f"CARGO_TARGET_DIR={folder}"]
        subprocess.run(make, cwd=self.root, env=environment, check=True)

        triple = environment.get("CARGO_BUILD_TARGET", "")
        built = Path(self.root, folder, triple, "release")
        build_data["force_include"][str(built / "libiree_collectives_python.so")] = "iree_collectives/_native.abi3.so"
        build_data["shared_data"][str(built / PLUGIN)] = f"lib/iree-collectives/{PLUGIN}"
        build_data["shared_scripts"] |= {str(built / command): command for command in COMMANDS}
        build_data["pure_python"] = False
        build_data["tag"] = "cp311-abi3-linux_" + (triple.partition("-")[0] or platform.machine())

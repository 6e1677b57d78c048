"""Gives what more cores gain a program on one device: really, on this machine's, and as a projection for 64."""

import os
import re
import statistics
import subprocess
import sys
import tempfile

import scaling

PROJECTED_WORKERS = 64


def projected_ms(name: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        variables = {
            "JAX_PLATFORMS": "iree_collectives",
            "JAX_NUM_CPU_DEVICES": "1",
            "IREE_COLLECTIVES_PROFILE": f"{folder}/trace.json",
            "IREE_COLLECTIVES_PROJECT_WORKERS": str(PROJECTED_WORKERS),
        }
        command = [sys.executable, scaling.__file__, "--measure", name]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
    return float(re.findall(r"in its fastest call: ([\d.]+)", done.stderr)[0])


def main(names: list[str]) -> None:
    cores, rows = sorted(os.sched_getaffinity(0)), []
    print(f"\n{'The gain over one core':26} {f'{len(cores)} cores':>10}  {PROJECTED_WORKERS}, as a projection")
    one, every = (scaling.measure_apart("iree_collectives", some, 1, names) for some in (cores[:1], cores))
    for name, slow, fast in zip(names, one, every, strict=True):
        rows.append((slow["ms"] / fast["ms"], slow["ms"] / projected_ms(name)))
        print(f"{name:26} {rows[-1][0]:10.2f} {rows[-1][1]:20.1f}", flush=True)
    real, projected = map(statistics.geometric_mean, zip(*rows, strict=True))
    print(f"{'geometric mean':26} {real:10.2f} {projected:20.1f}")


if __name__ == "__main__":
    main(sys.argv[1:] or list(scaling.PROGRAMS))

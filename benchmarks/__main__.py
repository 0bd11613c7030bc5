"""Run every benchmark, each in a process of its own: python -m benchmarks [--quick]."""

import subprocess
import sys
from pathlib import Path

for script in sorted(Path(__file__).parent.glob("[a-z]*.py")):
    if '__name__ == "__main__"' in script.read_text():
        print(f"\n== {script.stem}", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{script.stem}", *sys.argv[1:]], check=True)

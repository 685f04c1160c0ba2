"""The wall time of a script that imports, fits 1,000 rows and prints the summary.

The first run after installation has an empty numba cache. Installers
compile Python's bytecode, so both scripts are run once before any is timed.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import format_seconds, measure_min_time, print_table
from benchmarks.speed.models import Model

SCRIPT = """
import pandas as pd
import {module} as package
print(package.{function}({formula!r}, pd.read_csv("data.csv")).fit().summary())
"""


def main():
    model = Model(k=None, extra="g", level_count=3)
    gam_script = SCRIPT.format(module="splinenet", function="gam", formula=model.formula)
    linear_formula = model.format_formula("{}", model.extra)
    ols_script = SCRIPT.format(
        module="statsmodels.formula.api", function="ols", formula=linear_formula
    )

    with tempfile.TemporaryDirectory() as directory:
        model.simulate_data(1_000).to_csv(Path(directory, "data.csv"), index=False)

        def run_script(script, cache_directory=None):
            environment = os.environ | {
                "NUMBA_CACHE_DIR": cache_directory or tempfile.mkdtemp(dir=directory)
            }
            command = [sys.executable, "-c", script]
            subprocess.run(
                command, cwd=directory, env=environment, stdout=subprocess.PIPE, check=True
            )

        run_script(gam_script, directory)
        run_script(ols_script)
        baseline = measure_min_time(lambda: run_script(ols_script), 6)
        times = {
            "statsmodels' formula OLS": baseline,
            "splinenet": measure_min_time(lambda: run_script(gam_script, directory), 6),
            "splinenet, first run": measure_min_time(lambda: run_script(gam_script), 12),
        }
    rows = [[name, format_seconds(time), f"{time / baseline:.2f}"] for name, time in times.items()]
    print_table(["script", "time", "over statsmodels' time"], rows)


if __name__ == "__main__":
    main()

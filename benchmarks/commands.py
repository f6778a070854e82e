"""Time every command and public function in a new process, at a small size and at ten times the default size.

Kernels are compiled beforehand, except in the first rows, which start with an empty kernel cache.
"""

import os
import shlex
import subprocess
import sys
from time import perf_counter

from common import make_temporary_directory, prepare_clip_arguments, print_machine

SCENE_COUNTS = {"small": 16, "large": 20_480}  # A recipe has 2,048 scenes by default.
MINUTES = {"small": 1, "large": 120}
CALLS = {
    "simulate(...)[0]": "scenegen.simulate('sourcebank', 'bank', overrides={{'scenes': {n}}})[0]",
    "impulse_responses": "scenegen.impulse_responses(scenegen.simulate('realistic', 'bank').scene({tenth} - 1))",
    "open_store(...)[-1], frame_maps": "scenegen.frame_maps(scenegen.open_store('{size}.zarr')[-1])",
    "stream, an epoch": "for _ in scenegen.stream(scenegen.open_store('{size}.zarr'), batch_size=16): pass",
    "windows, an epoch": "for _ in scenegen.stream(scenegen.windows(scenegen.open_store('{size}-long.zarr'))): pass",
    "open_starss, blend, swaps, multi_accdoa, an epoch": (
        "parts = [scenegen.open_starss('{size}-starss'), scenegen.open_store('{size}-long.zarr')]\n"
        "parts = [scenegen.windows(part, fields=['audio', 'activity', 'class_id', 'direction']) for part in parts]\n"
        "for batch in scenegen.stream(scenegen.blend(parts, [1, 1]), batch_size=16):\n"
        "    scenegen.multi_accdoa(scenegen.channel_swaps('mic')[3](batch))"
    ),
}
COMMANDS = {
    "run sourcebank": "scenegen run sourcebank --bank bank --out {size}.zarr --scenes {n}",
    "run sourcebank, already complete": "scenegen run sourcebank --bank bank --out {size}.zarr --scenes {n}",
    "verify": "scenegen verify {size}.zarr",
    "verify --quick": "scenegen verify {size}.zarr --quick",
    "credits": "scenegen credits {size}.zarr",
    "show": "scenegen show {size}.zarr 7",
    "report": "scenegen report {size}.zarr",
    "report of the recipe": "scenegen report sourcebank --bank bank --set scenes={n}",
    "export wav (a tenth)": "scenegen export {size}.zarr {size}-wav --format wav --scenes {tenth}",
    "export (a tenth)": "scenegen export {size}.zarr {size}-stairs --scenes {tenth}",
    "said infer (a hundredth)": "said infer imaging {size}-few --out {size}-maps",
    "said evaluate (a hundredth)": "said evaluate --labels {size}-few --predictions {size}-maps",
    "run starss": "scenegen run starss --bank bank --out {size}-long.zarr --scenes {minutes}",
    "report of the starss store": "scenegen report {size}-long.zarr",
    "export starss": "scenegen export starss {size}-starss --format starss --bank bank --scenes {minutes}",
    "said seld infer": "said seld infer seld {size}-starss --out {size}-rows",
    "said seld evaluate": "said seld evaluate --labels {size}-starss --predictions {size}-starss",
}
FIXED_SIZE_COMMANDS = ["scenegen --help", "said --help", "scenegen schema", "scenegen bank info bank"]
COLD_CACHE_COMMANDS = [
    "scenegen bank build --starter --out starter",
    f"scenegen bank build {shlex.join(map(str, prepare_clip_arguments()))} --out bank",
    "scenegen show sourcebank --bank bank",
    "scenegen show realistic 3 --bank bank",
]
TRAINING_COMMANDS = [
    "said seld train tiny_seld --bank bank --format mic --out seld --steps 1",
    "said train tiny_classes --bank bank --out classes --steps 1",
    "said train tiny_stage2 --bank bank --out imaging --steps 1 --set init=classes",
]


def main():
    print_machine()
    with make_temporary_directory() as directory:
        environment = os.environ | {
            "NUMBA_CACHE_DIR": str(directory / "kernels"),
            "SCENEGEN_CACHE": str(directory / "cache"),
        }

        def time_python(*arguments):
            start_time = perf_counter()
            result = subprocess.run(
                [sys.executable, *arguments], cwd=directory, env=environment, capture_output=True, text=True
            )
            if result.returncode:
                raise SystemExit(result.stderr)
            return f"{perf_counter() - start_time:.2f}"

        def time_command(line):
            return time_python("-m", *shlex.split(line))

        for line in [*COLD_CACHE_COMMANDS, *COLD_CACHE_COMMANDS[2:], *FIXED_SIZE_COMMANDS, *TRAINING_COMMANDS]:
            print(f"{line[:78]:80}{time_command(line):>8}", flush=True)
        sizes = [
            {"size": size, "n": scene_count, "tenth": -(-scene_count // 10), "minutes": MINUTES[size]}
            for size, scene_count in SCENE_COUNTS.items()
        ]
        for size, scene_count in SCENE_COUNTS.items():
            time_command(
                f"scenegen export sourcebank {size}-few --bank bank --scenes {-(-scene_count // 100)} --workers 1"
            )
        print(f"\n{'seconds':56}{'small':>8}{'large':>8}")
        for name, line in COMMANDS.items():
            print(f"{name:56}" + "".join(f"{time_command(line.format(**size)):>8}" for size in sizes), flush=True)
        for name, code in CALLS.items():
            times = [time_python("-c", "import scenegen\n" + code.format(**size)) for size in sizes]
            print(f"{name:56}{times[0]:>8}{times[1]:>8}", flush=True)


if __name__ == "__main__":
    main()

"""Each example gives the right answer, embedded and on a server."""

import runpy
from pathlib import Path

import pytest

import opwire
from tests.sweep import swept

EXAMPLES = Path(__file__).parent.parent / "examples"
NAMES, DOWNLOADING = {path.name for path in EXAMPLES.glob("*.py")}, {"decode.py"}
ENDINGS = {
    # These are the tokens that PyTorch gives for the same weights.
    "decode.py": [
        repr(
            "The old keeper climbed the stairs and climbed the stairs.\n\n"
            "\"I'm not sure what happened to the"
        )
    ],
    "survival.py": ["hazards: [0.1, 0.2, 0.3, 0.6, 1.0]"],
    "transmittance.py": [
        "transmittance: [[1.0, 0.5, 0.25, 0.125], [1.0, 0.75, 0.0, 0.0]]",
        "pixels: [2.0, 1.75]",
        "gradient: [[-2.0, -1.0, 0.0, 1.0], [-1.0, -1.5, 0.0, 0.0]]",
    ],
    "power_law.py": ["period = 1.00 * radius ** 1.50"],
    "ring.py": ["ring of 4: [6.0, 4.0, 2.0, 4.0]", "ring of 6: [6.0, 4.0, 1.0, 0.0, 1.0, 4.0]"],
    "diffusion.py": [
        "signal left: [0.786, 0.202]",
        "on the same path: True",
        "slope in the guess: [-0.175, -0.345]",
    ],
    "shifted_windows.py": [
        "pairs masked in each window: [0, 128, 128, 192]",
        "pixel (0, 0) depends on 4 pixels",
        "pixel (0, 3) depends on 8 pixels",
        "pixel (3, 3) depends on 16 pixels",
    ],
    "check_a_kernel.py": [
        "by_division: wrong for x = [0.0]",
        "around_one_zero: wrong for x = [0.0, 0.0]",
        "by_recurrence: ok",
    ],
}


@pytest.mark.parametrize("name", [*sorted(NAMES - DOWNLOADING), *swept(DOWNLOADING)])
def test_example_prints_its_answer(name, url, monkeypatch, capsys):
    monkeypatch.setenv("OPWIRE_URL", url)
    try:
        with opwire.connect():
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    finally:
        opwire.disable_static()
    assert capsys.readouterr().out.splitlines()[-len(ENDINGS[name]) :] == ENDINGS[name]

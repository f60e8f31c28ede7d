"""Each example gives the right answer, embedded and on a server."""

import runpy
from pathlib import Path

import pytest

import opwire

EXAMPLES = Path(__file__).parent.parent / "examples"
ENDINGS = {
    "survival.py": ["hazards: [0.1, 0.2, 0.3, 0.6, 1.0]"],
    "transmittance.py": [
        "transmittance: [[1.0, 0.5, 0.25, 0.125], [1.0, 0.75, 0.0, 0.0]]",
        "pixels: [2.0, 1.75]",
        "gradient: [[-2.0, -1.0, 0.0, 1.0], [-1.0, -1.5, 0.0, 0.0]]",
    ],
    "power_law.py": ["period = 1.00 * radius ** 1.50"],
    "ring.py": ["ring of 4: [6.0, 4.0, 2.0, 4.0]", "ring of 6: [6.0, 4.0, 1.0, 0.0, 1.0, 4.0]"],
    "check_a_kernel.py": [
        "by_division, plain: agrees",
        "by_division, with a zero: WRONG",
        "by_recurrence, plain: agrees",
        "by_recurrence, with a zero: agrees",
    ],
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example_prints_its_answer(name, url, monkeypatch, capsys):
    monkeypatch.setenv("OPWIRE_URL", url)
    try:
        with opwire.connect():
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    finally:
        opwire.disable_static()
    assert capsys.readouterr().out.splitlines()[-len(ENDINGS[name]) :] == ENDINGS[name]

"""pipelines/lcdm.yaml at full size."""

import json

import pytest

import command

# The widths of the chain released with arXiv:2403.14750 (GuillermoFrancoAbellan/Swyft-LSS).
PUBLISHED = {"H0": 1.44, "omega_b": 0.00200, "omega_cdm": 0.00427, "n_s": 0.00457, "ln_1e10_A_s": 0.0226}
PUBLISHED |= {"A_IA": 0.0248, "eta_IA": 0.0254, "Omega_m": 0.00128, "sigma8": 0.00152}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return command.run(tmp_path_factory.mktemp("lcdm"))


def test_posterior_widths_match_the_published_chain(out):
    summary = json.loads((out / "posterior/summary.json").read_text())["parameters"]
    for name, width in PUBLISHED.items():
        assert summary[name]["std"] == pytest.approx(width, rel=0.07), name
        assert abs(summary[name]["mean"] - summary[name]["truth"]) < 0.25 * width, name


def test_both_checks_pass(out):
    assert json.loads((out / "coverage/coverage.json").read_text())["passed"]
    assert json.loads((out / "emulator_check/check.json").read_text())["passed"]

"""The manual's examples run, page by page."""

import re
from pathlib import Path

import pytest

import mdpkit as mk

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW_PAGES = {"challengers.md", "verifying.md", "tutorial-network.md", "tutorial-process.md"}


def blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def with_examples():
    for page in filter(lambda page: blocks(page, "python"), PAGES):
        marks = [pytest.mark.thorough] if page.name in SLOW_PAGES else []
        yield pytest.param(page, marks=marks, id=page.name)


@pytest.mark.parametrize("page", list(with_examples()))
def test_python_examples(page, tmp_path, monkeypatch):
    code = "\n".join(blocks(page, "python"))
    for optional in {"torch", "stable_baselines3", "sb3_contrib"} & set(re.findall(r"\w+", code)):
        pytest.importorskip(optional)
    monkeypatch.chdir(tmp_path)
    try:
        exec(compile(code, page, "exec"), {"__name__": "example"})
    except mk.ModelError as error:
        if "needs PyTorch" in str(error):
            pytest.importorskip("torch")
        raise


def test_the_example_network_file(tmp_path):
    (tmp_path / "net.toml").write_text(*blocks(ROOT / "docs" / "networks.md", "toml"))
    assert mk.load(tmp_path / "net.toml").classes == ("fast", "slow")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_everything_public():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text("utf-8")))
    assert {*mk.__all__, *mk.plots.__all__} - words == {"check_picture"}


def test_the_example_table(tmp_path):
    (tmp_path / "m.csv").write_text(*blocks(ROOT / "docs" / "models.md", "csv"))
    assert mk.solve(tmp_path / "m.csv", mk.Total()).value == pytest.approx(20)


def test_every_file_that_the_architecture_page_names_exists():
    root = Path(__file__).parents[1]
    named = re.findall(r"`([\w/]+\.py)`", (root / "docs" / "architecture.md").read_text())
    missing = [
        name
        for name in named
        if not any((base / name).exists() for base in (root, root / "mdpkit"))
    ]
    assert len(named) > 40 and not missing

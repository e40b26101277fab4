"""The README, the manual and the notebooks run, and what they store is fit to be read."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest

import kohmodels as km

pytestmark = pytest.mark.docs

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
MOST_BYTES, MOST_SECONDS = 1.5e6, 900

PYTHON_BLOCK = re.compile(r"^( *)```python\b[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
LOCAL_LINK = re.compile(r"\]\((?![a-z]+:)([^)#\s]+)")
LITTER = {
    "a warning": r"\w*Warning\b",
    "a progress bar": r"[\r━█]|\x1b\[|\bit/s\b|jupyter\.widget",
    "a local path": r"(?<![\w.:/])/(home|Users|root|tmp|usr|var|work)/|\b[A-Z]:\\|site-packages",
}


def name(path):
    return path.relative_to(ROOT).as_posix()


def script(page):
    """A page's Python blocks, on their own lines, so that a traceback points into the page."""
    text = page.read_text("utf-8")
    lines = [""] * (text.count("\n") + 1)
    for block in PYTHON_BLOCK.finditer(text):
        first = text.count("\n", 0, block.start(2))
        for number, line in enumerate(block[2].splitlines(), first):
            lines[number] = line.removeprefix(block[1])
    return "\n".join(lines)


def cells(path):
    return json.loads(path.read_text("utf-8"))["cells"]


def run(folder, *arguments):
    """Run Python on this checkout, and fail with its output if it fails."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT), "MPLBACKEND": "agg"},
        capture_output=True,
        encoding="utf-8",
        timeout=MOST_SECONDS,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-6000:]


def litter(cells):
    """What the outputs hold that a reader should not see."""
    found = []
    for output in (output for cell in cells for output in cell.get("outputs", [])):
        shown = output.get("data", {"text": output.get("text", "")})
        text = "".join(kind + "".join(part) for kind, part in shown.items() if "image" not in kind)
        found += [(what, text) for what, pattern in LITTER.items() if re.search(pattern, text)]
        if output["output_type"] == "error" or output.get("name") == "stderr":
            found.append(("an error stream", text))
    return found


@pytest.mark.parametrize("page", [page for page in PAGES if script(page).strip()], ids=name)
def test_page_runs(page, tmp_path, tmp_path_factory):
    path = tmp_path_factory.mktemp("script") / "page.py"
    path.write_text(script(page), "utf-8")
    run(tmp_path, path)


@pytest.mark.parametrize("path", PAGES + NOTEBOOKS, ids=name)
def test_links_lead_to_files(path):
    if path in NOTEBOOKS:
        text = "\n".join("".join(c["source"]) for c in cells(path) if c["cell_type"] == "markdown")
    else:
        text = path.read_text("utf-8")
    links = LOCAL_LINK.findall(CODE.sub("", text))
    assert [link for link in links if not (path.parent / unquote(link)).exists()] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=name)
def test_stored_outputs_are_whole_and_clean(path):
    assert path.stat().st_size < MOST_BYTES
    counts = [cell["execution_count"] for cell in cells(path) if cell["cell_type"] == "code"]
    assert counts == list(range(1, len(counts) + 1)), "run it once, from top to bottom"
    assert litter(cells(path)) == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=name)
def test_notebook_runs_cleanly(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("MPLBACKEND", raising=False)  # The kernel then shows figures inline.
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=str(tmp_path), timeout=MOST_SECONDS)
    assert litter(notebook.cells) == []


@pytest.mark.parametrize(
    "text", ["UserWarning: x", " 50%|█████ | 9 it/s", "Sampling ━━━━", "saved /home/me/a.png"]
)
def test_litter_is_noticed(text):
    assert litter([{"outputs": [{"output_type": "stream", "name": "stdout", "text": [text]}]}])


def test_reference_builds_without_warnings_and_has_every_public_name(tmp_path):
    run(ROOT, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path)
    html = (tmp_path / "reference" / "index.html").read_text("utf-8")
    documented = set(re.findall(r'id="kohmodels[\w.]*\.(\w+)"', html))
    modules = (km.embeddings, km.kernels, km.likelihoods, km.surrogates)
    public = {name for module in (km, *modules) for name in module.__all__}
    assert public - documented - {module.__name__.split(".")[1] for module in modules} == set()

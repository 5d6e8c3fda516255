import pytest
from support import ROOT

pytestmark = pytest.mark.slow
nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")


def test_the_notebooks_have_no_stored_outputs_and_run_in_sequence(manifest, tmp_path):
    paths = sorted((ROOT / "notebooks").glob("*.ipynb"))
    cells = []
    for path, run in zip(paths, ["first", "second", "first"], strict=True):
        parameter_code = f"MANIFEST, RUN, BASE = Path({str(manifest)!r}), Path({run!r}), 'first'\n"
        parameter_code += "LIMIT, TEXT, VOCODER = 'trainer.max_steps=2', 'ab', 'griffin-lim'"
        cells.append(nbformat.v4.new_code_cell("%reset -f"))  # one kernel imports torch once
        for cell in nbformat.read(path, 4).cells:
            assert not cell.get("outputs")
            assert not cell.get("execution_count")
            cells += (
                [cell, nbformat.v4.new_code_cell(parameter_code)]
                if "parameters" in cell.metadata.get("tags", [])
                else [cell]
            )
    client = nbclient.NotebookClient(nbformat.v4.new_notebook(cells=cells), resources={"metadata": {"path": tmp_path}})
    outputs = [output.get("data", {}) for cell in client.execute().cells for output in cell.get("outputs", [])]
    assert sum("image/png" in data for data in outputs) == 5
    assert sum("<audio" in data.get("text/html", "") for data in outputs) == 2

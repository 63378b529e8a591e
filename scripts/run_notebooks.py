"""Run the example notebooks, and store their outputs so that they read well in a browser."""

import sys
from pathlib import Path

import nbclient
import nbformat

EXAMPLES = Path(__file__).parents[1] / "examples"


def main() -> None:
    for path in [*map(Path, sys.argv[1:])] or sorted(EXAMPLES.glob("*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        nbclient.execute(notebook, record_timing=False)
        for cell in notebook.cells:
            if cell.cell_type == "code":
                # Progress bars and libraries' warnings name this machine's files.
                cell.outputs = [each for each in cell.outputs if each.get("name") != "stderr"]
        notebook.metadata.pop("widgets", None)
        nbformat.write(notebook, path)
        print(path)


if __name__ == "__main__":
    main()

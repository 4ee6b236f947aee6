import ast
from pathlib import Path

import bittrue


def test_every_package_says_its_job():
    root = Path(bittrue.__file__).parent
    packages = list(root.rglob("__init__.py"))
    silent = [path.parent for path in packages if not ast.get_docstring(ast.parse(path.read_text()))]
    assert root / "quantizer" / "search" / "__init__.py" in packages and silent == []

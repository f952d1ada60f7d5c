"""Prints pip constraints that hold each dependency at the lowest version pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = project["optional-dependencies"]
for requirement in [*project["dependencies"], *extras["onnx"], *extras["sklearn"]]:
    name, floor = re.match(r"([\w.-]+).*?>=([\d.]+)", requirement).groups()
    print(f"{name}=={floor}")

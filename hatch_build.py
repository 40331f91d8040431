"""Writes the extras, so that they resolve with no package index that knows the plugins."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class Extras(MetadataHookInterface):
    """Each extra names its plugins' folders or, with THE_LOOP_RELEASE=1, pins their versions."""

    def update(self, metadata: dict[str, Any]) -> None:
        folders = Path(self.root, "plugins").glob("*/pyproject.toml")
        projects = {
            path.parent: tomllib.loads(path.read_text("utf-8"))["project"] for path in folders
        }
        by_name = {project["name"]: folder for folder, project in projects.items()}

        def needed(folder: Path) -> set[Path]:
            names = (re.split(r"[^\w-]", each)[0] for each in projects[folder]["dependencies"])
            return {folder}.union(*(needed(by_name[name]) for name in names if name in by_name))

        def requirement(folder: Path) -> str:
            name, version = projects[folder]["name"], projects[folder]["version"]
            release = os.environ.get("THE_LOOP_RELEASE") == "1"
            return f"{name}=={version}" if release else f"{name} @ {folder.resolve().as_uri()}"

        extras = self.config["extras"] | {"all": [folder.name for folder in projects]}
        metadata["optional-dependencies"] = {
            extra: sorted(
                {
                    requirement(each)
                    for name in names
                    for each in needed(Path(self.root, "plugins", name))
                }
            )
            for extra, names in extras.items()
        }

"""Packs the packages that are installed in one folder into the files of a registry for npm and of an index for Python.

Usage: registry.py PACKAGES FOLDER URL
"""

import csv
import hashlib
import importlib.metadata
import json
import re
import sys
import tarfile
import zipfile
from pathlib import Path

packages, folder, url = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
folder.mkdir()

versions = {}
for place in filter(None, json.loads((packages / "package-lock.json").read_text())["packages"]):
    manifest = json.loads((packages / place / "package.json").read_text())
    name = manifest["name"].replace("/", "%2f")
    file = folder / f"{name.replace('%2f', '-')}-{manifest['version']}.tgz"
    with tarfile.open(file, "w:gz", compresslevel=1) as archive:
        archive.add(packages / place, "package", filter=lambda it: None if "/node_modules" in it.name else it)
    manifest["dist"] = {"tarball": f"{url}/{file.name}", "shasum": hashlib.sha1(file.read_bytes()).hexdigest()}
    versions.setdefault(name, {})[manifest["version"]] = manifest
    index = {"name": manifest["name"], "dist-tags": {"latest": manifest["version"]}, "versions": versions[name]}
    (folder / f"{name}.json").write_text(json.dumps(index))

for found in importlib.metadata.distributions(path=[str(packages / "python")]):
    name = re.sub(r"[-_.]+", "-", found.name).lower()
    if name == "uv":
        continue
    tag = re.findall(r"Tag: (\S+)", found.read_text("WHEEL"))[-1]
    file = folder / f"{name.replace('-', '_')}-{found.version}-{tag}.whl"
    with zipfile.ZipFile(file, "w") as wheel:
        for path, *_ in csv.reader(found.read_text("RECORD").splitlines()):
            if not path.startswith("..") and not path.endswith((".pyc", "/INSTALLER", "/REQUESTED")):
                wheel.write(packages / "python" / path, path)
    (folder / f"{name}.html").write_text(f'<a href="{url}/{file.name}">{file.name}</a>')

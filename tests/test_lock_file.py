"""The lock file pins final releases that satisfy pyproject.toml."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parent.parent


def read_pins():
    lines = (ROOT / "requirements-lock.txt").read_text().splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def get_version(pin):
    return Version(str(pin.specifier).removeprefix("=="))


def test_lock_file_pins_exact_final_releases_without_urls():
    assert [str(pin) for pin in read_pins() if pin.url or get_version(pin).is_prerelease] == []


def test_lock_file_satisfies_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups, pins = [project["dependencies"], *project["optional-dependencies"].values()], read_pins()
    for requirement in (Requirement(line) for group in groups for line in group):
        versions = [get_version(pin) for pin in pins if pin.name == canonicalize_name(requirement.name)]
        assert versions, f"{requirement} is not in the lock file. Run `make lock`."
        assert all(version in requirement.specifier for version in versions), f"Run `make lock` for {requirement}."

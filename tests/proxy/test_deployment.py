"""The image and the manifests are linted, not run."""

import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from kit.needs import program
from quietus.governance.config.model import Config

ROOT = Path(__file__).parents[2]


def test_the_dockerfile_passes_hadolint():
    subprocess.run([program("hadolint"), ROOT / "Dockerfile"], check=True)


@pytest.mark.parametrize("name", ["examples/kubernetes/quietus.yaml", "examples/kubernetes/replicas.yaml"])
def test_the_manifests_agree_with_the_schemas_of_kubernetes_and_of_quietus(name):
    manifests = ROOT / name
    subprocess.run([program("kubernetes-validate"), "--strict", manifests], check=True)
    config_map = next(yaml.safe_load_all(manifests.read_text()))
    assert Config.model_validate(tomllib.loads(config_map["data"]["quietus.toml"])).stores

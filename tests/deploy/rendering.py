"""Renders the chart with the tests' values, and reads the result as Kubernetes would."""

import json
import re

import yaml
from support import CHART, ROOT, run

VALUES = f"--values={ROOT}/tests/deploy/values.yaml"
FOLD = ["--set=fold.schedule=0 * * * *", "--set=config.models[0].checkpoint=/models/ranker"]
BUCKET = ["--set=model.volume=null", "--set=model.bucket.url=s3://models/ads"]


class Loader(yaml.SafeLoader):
    """Unlike PyYAML, Kubernetes reads y and n as booleans, and 1e3 as a number."""

    bool_values = yaml.SafeLoader.bool_values | {"y": True, "n": False}


Loader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^[yYnN]$"), "yYnN")
Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^\d+e\d+$"), "0123456789")


def template(*flags):
    return ["helm", "template", "ranker", CHART, VALUES, *flags]


def with_values(values):
    return f"--set-json={json.dumps(values)}"


def render_all(*flags):
    return [each for each in yaml.load_all(run(*template(*flags)), Loader) if each]


def render(kind, *flags):
    return [each for each in render_all(*flags) if each["kind"] == kind]

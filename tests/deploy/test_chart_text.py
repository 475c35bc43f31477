"""Text in the values stays the same text, in the manifests and in the server's config."""

import json

import pytest
import yaml
from rendering import FOLD, Loader, render, render_all, template, with_values
from support import BUILD, CHART, refusal, run

SCHEMA = json.loads((CHART / "values.schema.json").read_text())
NAMES = ["y", "no", "true", "off", "null", "~", "123", "007", "1e3", "1.10", "0x1F", "2001-01-01"]
NAMES += ["a: b", "#x", "a #x", "- a", "*a", "&a", "!a", "[a", "a}", "a,b", "|", "<<", "'", '"']
NAMES += ["\\n", "%s", "{{ . }}", "模型"]
TEXTS = [*NAMES, " a ", "a\nb: c", "a\n", "a\n\n", "a\rb", "a\n---\nkind: Pod", "a\u2028b"]
# These have tests of their own below, or reach no manifest.
NOT_FREE_TEXT = {"config", "global", "monitoring.alerts", "model.volume", "model.bucket.url"}
EVERY_OBJECT = {
    "autoscaling": {"enabled": True},
    "monitoring": {"serviceMonitor": True},
    "warmStart": {"persistent": True},
}


def filled(schema, text_for, path=""):
    """Values that have `text_for(path)` wherever the schema allows any text."""
    if "$ref" in schema:
        schema = SCHEMA["definitions"][schema["$ref"].rpartition("/")[2]]
    types = schema.get("type", [])
    if path in NOT_FREE_TEXT or "pattern" in schema:
        return None
    if "properties" in schema:
        parts = {
            key: filled(each, text_for, f"{path}.{key}".lstrip("."))
            for key, each in schema["properties"].items()
        }
        return {key: part for key, part in parts.items() if part}
    if "items" in schema:
        return [filled(schema["items"], text_for, path)]
    if "object" in types:
        choices = schema.get("additionalProperties", {}).get("enum")
        return {text_for(path): choices[0] if choices else text_for(path)}
    return text_for(path) if "string" in types else None


def manifests(text_for, folder):
    values = filled(SCHEMA, text_for)
    values["model"]["volume"] = {"persistentVolumeClaim": {"claimName": text_for("model.volume")}}
    bucket = values["model"]["bucket"] | {"url": "s3://models"}
    objects = []
    for model in [values["model"], {"volume": None, "bucket": bucket}]:  # Each rules out the other.
        (folder / "values.json").write_text(json.dumps(values | {"model": model}))
        objects += render_all(f"--values={folder}/values.json", FOLD[1], with_values(EVERY_OBJECT))
    for each in objects:
        if "hotrow.yaml" in each.get("data", {}):
            each["data"] = yaml.load(each["data"]["hotrow.yaml"], Loader)
        if each["kind"] == "StatefulSet":
            pod = each["spec"]["template"]
            del pod["metadata"]["annotations"]["checksum/config"]
            # They are in the order of their keys' text.
            (terms,) = pod["spec"]["affinity"]["podAntiAffinity"].values()
            terms.sort(key=lambda term: "kubernetes.io" in term["podAffinityTerm"]["topologyKey"])
    return objects


def test_the_test_below_reaches_every_text_in_the_schema(tmp_path):
    paths = set()
    rendered = json.dumps(manifests(lambda path: paths.add(path) or f"({path})", tmp_path))
    assert {"nameOverride", "clusterDomain", "tls.peerName", "fold.tolerations"} <= paths
    assert [path for path in paths if f"({path})" not in rendered] == []


@pytest.mark.parametrize("text", TEXTS)
def test_any_text_is_rendered_as_a_plain_word_is(text, tmp_path):
    plain = json.dumps(manifests(lambda _: "PLAIN", tmp_path))
    expected = json.loads(plain.replace("PLAIN", json.dumps(text)[1:-1]))
    assert manifests(lambda _: text, tmp_path) == expected


@pytest.mark.parametrize("name", ["y", "123", "1e3"])
def test_a_release_and_its_namespace_may_have_any_name(name):
    command = template(*FOLD, with_values(EVERY_OBJECT), f"--namespace={name}")
    command[command.index("ranker")] = name
    for each in filter(None, yaml.load_all(run(*command), Loader)):
        assert each["metadata"]["name"].startswith(name)
        assert each["metadata"]["namespace"] == name


def test_the_kubelet_expands_nothing_in_an_argument():
    model = {"name": "$(HOME)$$", "checkpoint": "/models/ranker"}
    (job,) = render("CronJob", FOLD[0], with_values({"config": {"models": [model]}}))
    (container,) = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert "--model=$$(HOME)$$$$" in container["args"]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"podAnnotations": {"note": "a\x85b"}}, "control character"),
        ({"config": {"device": "cpu\x7f"}}, "control character"),
        ({"config": {"default_model": "a\nb"}}, 'config.default_model is "a\\nb"'),
        ({"monitoring": {"alerts": "deploy/monitoring/alerts.yaml"}}, "use --set-file"),
    ],
)
def test_text_that_would_be_changed_is_refused(values, complaint):
    assert complaint in refusal(*template(with_values(values)))


def values_file(folder, text):
    (folder / "values.yaml").write_text(text)
    return f"--values={folder}/values.yaml"


def model_with(keys):
    return f"config: {{models: [{{checkpoint: /models/m, {keys}}}]}}"


@pytest.mark.parametrize("scalar", ["y", "no", "010", "1e3"])
@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("config: {default_model: X}", "config.default_model"),
        ("fold: {schedule: '@daily', models: [X]}", "fold.models[0]"),
        (model_with("name: X"), "config.models[0].name"),
        (model_with("name: m, dense: X"), "config.models[0].dense"),
        (model_with("name: m, ignore: [X]"), "config.models[0].ignore[0]"),
        (model_with("name: m, tables: [{name: X}]"), "tables[0].name"),
        (model_with("name: m, tables: [{name: t, tensor: X}]"), "tables[0].tensor"),
        (model_with("name: m, tables: [{name: t, id_tensor: X}]"), "tables[0].id_tensor"),
        (model_with("name: m, tables: [{name: t, features: [a, X]}]"), "tables[0].features[1]"),
    ],
)
def test_a_name_that_helm_has_rewritten_is_refused(tmp_path, text, path, scalar):
    complaint = refusal(*template(values_file(tmp_path, text.replace("X", scalar))))
    assert f"{path} must be text" in complaint
    assert "quote it" in complaint


@pytest.mark.parametrize(
    "keys",
    [
        "name: null",
        "name: m, tables: [{name: t, features: [~]}]",
        "name: m, padding_id: 9007199254740993",
        "name: m, versions: {default: 1700000000123456789}",
    ],
)
def test_a_lost_name_or_a_rounded_number_is_refused(tmp_path, keys):
    assert "quote it" in refusal(*template(values_file(tmp_path, model_with(keys))))


@pytest.mark.parametrize(
    "tables",
    [
        ['- {name: a, features: ["x]}', '- {name: b, features: [y"]}'],
        ["- name: 'a", "- name: b  # The users'"],
    ],
)
def test_a_table_that_an_unclosed_quote_has_swallowed_is_missed(tmp_path, tables):
    lines = ["config:", " models:", " - name: m", "   checkpoint: /models/m", "   tables:"]
    text = "\n".join([*lines, *(f"    {table}" for table in tables)])
    assert "unclosed quote" in refusal(*template(values_file(tmp_path, text)))


def test_off_reaches_the_config_as_off(tmp_path):
    keys = "name: m, versions: {max_lag: off}, cache: {direct_io: off}"
    (config_map,) = render("ConfigMap", values_file(tmp_path, model_with(keys)))
    config = yaml.load(config_map["data"]["hotrow.yaml"], Loader)
    (model,) = config["models"]
    assert (config["slow_request_log"], model["versions"]["max_lag"]) == ("off", "off")
    assert model["cache"]["direct_io"] is False


def test_quoted_names_reach_the_server(tmp_path):
    run(BUILD / "hotrow", "synth", tmp_path / "model", "--rows=10", "--tables=1")
    tables = [{"name": name, "tensor": "t0", "features": [name]} for name in NAMES]
    model = {"name": "y", "checkpoint": "/models/model.safetensors", "tables": tables}
    values = json.dumps({"shards": 1, "config": {"default_model": "y", "models": [model]}})
    (config_map,) = render("ConfigMap", values_file(tmp_path, values))
    config = config_map["data"]["hotrow.yaml"].replace("/models/", f"{tmp_path}/model/")
    (tmp_path / "hotrow.yaml").write_text(config)
    lines = run(BUILD / "hotrow", "inspect", f"--config={tmp_path}/hotrow.yaml").splitlines()
    assert set(NAMES) <= {line.strip().split("  ")[0] for line in lines}

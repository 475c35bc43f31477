"""What the chart renders for models that are in a bucket. test_pods.py runs it."""

import json

import pytest
from rendering import BUCKET, FOLD, render, template, with_values
from support import CHART, refusal, run


def server_pod(*flags):
    return render("StatefulSet", *BUCKET, *flags)[0]["spec"]["template"]["spec"]


def fold_pod(*flags):
    (cron_job,) = render("CronJob", *BUCKET, *FOLD, *flags)
    return cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]


def containers(pod):
    return {each["name"]: each for each in pod["initContainers"] + pod["containers"]}


def credentials(name):
    return {"envFrom": [{"secretRef": {"name": name}}], "filesSecretName": name}


def test_the_pods_get_the_script_as_it_is_and_its_image_is_the_rclone_that_is_tested():
    (script,) = [each for each in render("ConfigMap", *BUCKET) if "hotrow-sync" in each["data"]]
    assert script["data"]["hotrow-sync"] == (CHART / "files/hotrow-sync").read_text()
    tag = containers(server_pod())["follow"]["image"].partition(":")[2]
    assert run("rclone", "version").split()[1].removesuffix("-DEV") == f"v{tag}"


def test_only_rclone_gets_credentials_and_only_a_fold_gets_the_folds():
    values = {"model": {"bucket": credentials("reader")}, "fold": {"bucket": credentials("writer")}}
    server, fold = server_pod(*FOLD, with_values(values)), fold_pod(with_values(values))
    assert "writer" not in json.dumps(server)
    assert "reader" not in json.dumps(fold)
    for pod, expected in [(server, ["pull", "follow"]), (fold, ["pull", "push"])]:
        for word in ("secretRef", "/credentials"):
            assert [n for n, each in containers(pod).items() if word in str(each)] == expected
    assert "reader" in json.dumps(fold_pod(with_values({"model": values["model"]})))


def test_a_bucket_that_is_out_of_reach_stops_no_pod_unless_that_is_asked_for():
    assert "readinessProbe" not in containers(server_pod())["follow"]
    pod = server_pod("--set=model.bucket.maxLagSeconds=900")
    assert "readinessProbe" in containers(pod)["follow"]


@pytest.mark.parametrize("url", ["gs://a", "az://a/b/", 's3://a/$(HOME) "b": #c\'{{ . }}'])
def test_a_url_is_text(url):
    pod = server_pod(f"--set-literal=model.bucket.url={url}")
    assert containers(pod)["follow"]["args"] == ["follow", url.replace("$", "$$"), "/models"]


def test_a_release_that_is_older_than_the_value_has_no_sidecar():
    unset = "--set=model.bucket=null,fold.bucket=null"
    assert render("StatefulSet", *FOLD, unset) == render("StatefulSet", *FOLD)
    assert render("CronJob", *FOLD, unset) == render("CronJob", *FOLD)


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--set=model.bucket.url=https://models", "must be s3://"),
        ("--set=model.bucket.url=s3://user:hunter2@models/a", "no credentials"),
        ("--set=model.bucket.url=az://models/a?sig=hunter2", "no credentials"),
        ("--set=model.initContainer.image=fetcher", "set only one"),
        ("--set-json=model.egress=[]", "could not reach"),
        ("--set=model.bucket.intervalSeconds=0", "minimum"),
        ("--set=model.bucket.maxLagSeconds=2", "more than intervalSeconds"),
        ("--set=model.bucket.image=null", "--reset-then-reuse-values"),
        ("--set=model.bucket.versions=2", "more than the versions.keep of ranker"),
        ("--set=model.bucket.versions=3,config.models[0].versions.default=7", "versions.default"),
        ("--set=fold.bucket.env[0].name=A_KEY,fold.bucket.env[0].value=hunter2", "in a Secret"),
        (FOLD[0], "ranker is a file"),
    ],
)
def test_values_that_could_not_work_are_refused(flag, complaint):
    message = refusal(*template(*BUCKET, flag))
    assert complaint in message
    assert "hunter2" not in message


def test_a_volume_that_pods_share_is_refused():
    assert "emptyDir or ephemeral, not persistentVolumeClaim" in refusal(*template(BUCKET[1]))

"""That the manifests agree with each other, and with the Compose file, whose commands are run."""

import re
import subprocess
import sys
from importlib.metadata import files

import pytest
import yaml

from tests.deploy.stack import ROOT, services

KUSTOMIZATION = yaml.safe_load((ROOT / "deploy/kustomization.yaml").read_text())
OBJECTS = {
    (found["kind"], found["metadata"]["name"]): found["spec"]
    for path in KUSTOMIZATION["resources"]
    for found in yaml.safe_load_all((ROOT / "deploy" / path).read_text())
}
PODS = {name: spec["template"] for (_, name), spec in OBJECTS.items() if "template" in spec}


def test_pods_run_the_commands_of_the_compose_file():
    compose = services(REDIS_PASSWORD="$(REDISCLI_AUTH)", JOBMILL_API_TOKEN="t")
    assert len(PODS) == 3
    for pod in PODS.values():
        (container,) = pod["spec"]["containers"]
        service, command = compose[container["name"]], container["command"]
        assert command == service["command"][: len(command)]
        assert (
            service["stop_grace_period"]
            == f"{pod['spec'].get('terminationGracePeriodSeconds', 30)}s"
        )
        assert pod["spec"]["securityContext"]["runAsNonRoot"]


def test_services_and_the_network_policy_select_the_pods():
    def selected(labels):
        return [n for n, pod in PODS.items() if labels.items() <= pod["metadata"]["labels"].items()]

    for name in ("redis", "jobmill-server"):
        assert selected(OBJECTS["Service", name]["selector"]) == [name]
    (allowed,) = OBJECTS["NetworkPolicy", "redis"]["ingress"][0]["from"]
    assert selected(allowed["podSelector"]["matchLabels"]) == ["jobmill-worker", "jobmill-server"]


def test_the_workers_scale_on_the_servers_metrics():
    scaled = OBJECTS["ScaledObject", "jobmill-worker"]
    assert "replicas" not in OBJECTS["Deployment", scaled["scaleTargetRef"]["name"]]
    assert scaled["minReplicaCount"] >= 1
    (port,) = OBJECTS["Service", "jobmill-server"]["ports"]
    url = f"http://jobmill-server.{KUSTOMIZATION['namespace']}.svc:{port['port']}/metrics"
    assert {trigger["metadata"]["url"] for trigger in scaled["triggers"]} == {url}


def test_every_documented_image_can_make_a_report():
    documents = [*ROOT.glob("deploy/*.yaml"), *ROOT.glob("docs/*.md")]
    texts = [path.read_text() for path in (ROOT / "deploy/Dockerfile", *documents)]
    builds = re.findall(r"EXTRAS=([\w,]+)", "".join(texts))
    assert len(builds) >= 2
    assert all({"server", "s3", "report"} <= set(extras.split(",")) for extras in builds)


@pytest.mark.skipif(sys.platform != "linux", reason="The image has Linux's wheels.")
def test_the_image_has_the_system_libraries_that_the_models_load():
    in_slim = {"libc", "libm", "libdl", "librt", "libpthread", "libz", "libgcc_s", "libstdc++"}
    wheels = [file for name in ("xllamacpp", "onnxruntime", "tokenizers") for file in files(name)]
    binaries = [file.locate() for file in wheels if file.suffix == ".so"]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    found = re.findall(r"(lib[\w+]+)\.so\.(\d+) => (?!\S*site-packages)", linked)
    last_stage = (ROOT / "deploy/Dockerfile").read_text().rpartition("\nFROM ")[2]

    assert ("libc", "6") in found
    assert {name + number for name, number in found if name not in in_slim} <= {*last_stage.split()}

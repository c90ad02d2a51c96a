"""Tries the image, the Compose file and the Kubernetes manifests, with no engine and no cluster.

  compose     needs docker-compose
  manifests   needs kubectl, kube-apiserver, etcd and openssl, and KEDA's definitions
  image       needs buildah, redis-server and root

conda-forge has the first two's tools, as docker-compose, kubernetes-client, kubernetes-server and
etcd. Every server here listens on loopback alone, and ends with the check. They last passed with
Compose 5.5.1, Kubernetes 1.34.3, KEDA 2.20.2 and buildah 1.28, on Debian 12 with its Redis 7.0.
"""

import argparse
import json
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from tests.deploy.stack import ROOT, Stack, free_port
from tests.reports import standin
from tests.support.mill import Mill, finish
from tests.support.waiting import eventually

SECRETS = {"REDIS_PASSWORD": secrets.token_hex(24), "JOBMILL_API_TOKEN": secrets.token_hex(24)}
BASE, IMAGE, OWNER, OTHER_USER = "python:3.11-slim", "jobmill", 10001, "1000"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
PATIENCE_SECONDS = 600


def run(*words: object, **options: object) -> str:
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, **options)
    assert not done.returncode, f"{words}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout.strip()


@contextmanager
def serving(*words: object, log: Path) -> Iterator[None]:
    with log.open("w") as output:
        server = subprocess.Popen([*map(str, words)], stdout=output, stderr=output)
    try:
        yield
    finally:
        server.kill()
        server.wait()


def check_compose(folder: Path) -> None:
    (folder / "env").write_text("".join(f"{name}={value}\n" for name, value in SECRETS.items()))
    tool = "docker-compose", "--env-file", folder / "env", "--profile", "cli"
    for more in (), ("-f", "deploy/sentinel/compose.yml"):
        found = run(*tool, "-f", "docker-compose.yml", *more, "config", "--services", cwd=ROOT)
        print(f"Compose accepts {', '.join(sorted(found.split()))}.")


def check_manifests(folder: Path, keda: str) -> None:
    """A real API server takes them, with strict fields and the restricted Pod Security Standard."""
    etcd, peers, port, token = free_port(), free_port(), free_port(), secrets.token_hex(16)
    etcd_url, key = f"http://127.0.0.1:{etcd}", folder / "accounts.key"
    run("openssl", "genrsa", "-out", key, 2048)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    (folder / "kubeconfig").touch()
    database = (
        *("etcd", "--data-dir", folder / "etcd", "--listen-peer-urls", f"http://127.0.0.1:{peers}"),
        *("--listen-client-urls", etcd_url, "--advertise-client-urls", etcd_url),
    )
    api = (
        *("kube-apiserver", "--etcd-servers", etcd_url, "--cert-dir", folder),
        *("--bind-address", "127.0.0.1", "--secure-port", port),
        *("--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none"),
        *("--service-account-key-file", key, "--service-account-signing-key-file", key),
        *("--service-account-issuer", "check", "--service-cluster-ip-range", "10.0.0.0/24"),
        *("--token-auth-file", folder / "tokens.csv"),
    )
    kubectl = (
        *("kubectl", "--kubeconfig", folder / "kubeconfig", "--cache-dir", folder / "cache"),
        *("--server", f"https://127.0.0.1:{port}", "--token", token),
        *("--certificate-authority", folder / "apiserver.crt"),
    )

    def is_ready() -> bool:
        with suppress(AssertionError):
            return run(*kubectl, "get", "--raw", "/readyz") == "ok"
        return False

    with serving(*database, log=folder / "etcd.log"), serving(*api, log=folder / "api.log"):
        eventually(is_ready, PATIENCE_SECONDS, "the API server")
        run(*kubectl, "create", "-f", keda)
        run(*kubectl, "wait", "--for", "condition=Established", "crd", "--all")
        run(*kubectl, "create", "namespace", "jobmill")
        run(*kubectl, "label", "namespace", "jobmill", "pod-security.kubernetes.io/warn=restricted")
        print(run(*kubectl, "apply", "-k", ROOT / "deploy", "--warnings-as-errors"))


class Containers(Stack):
    """The Compose file's services in the image, with their users, volumes and settings.

    They have this machine's network, and its Redis. What Compose would leave read-only is so here.
    """

    def __init__(self, mill: Mill, buildah: tuple[object, ...], **variables: str) -> None:
        super().__init__(mill, **variables)
        for path in "/app/worker_health.py", "/data":
            del self._outside[path]
        self._buildah = buildah
        self._containers: dict[str, str] = {}
        self._volumes = mill.folder / "volumes"
        self.files = self._volume(".", owner=int(OTHER_USER))

    def start(self, name, command=None, user=None, **popen):
        if name == "redis":
            return super().start(name, command, **popen)
        service = self.services[name]
        mounts = dict.fromkeys(("/data", "/cache"), f"{self._volume('none')}:{{}}:ro")
        for volume in service["volumes"]:
            source, path, *mode = volume.split(":")
            mounts[path] = ":".join([str(self._volume(source)), "{}", *mode])
        env = {key: value for key, value in service["environment"].items() if value is not None}
        env |= {key: value for key, value in os.environ.items() if key.startswith("HF_HUB_")}
        flags = [f"--volume={mount.format(path)}" for path, mount in mounts.items()]
        flags += [f"--env={key}={self._translate(value)}" for key, value in env.items()]
        flags += [f"--workingdir={service.get('working_dir', '/app')}", "--cap-drop=ALL"]
        flags += [f"--user={user}"] * bool(user)
        if name not in self._containers:  # A health check needs its service's host name.
            self._containers[name] = run(*self._buildah, "from", "--pull-never", IMAGE)
        words = map(self._translate, command or service["command"])
        inside = "run", "--isolation=chroot", *flags, self._containers[name], "--", *words
        return self.mill.start(*self._buildah, *inside, command=[], start_new_session=True, **popen)

    def cli(self, *args: str, expect: int = 0, user: str | None = OTHER_USER) -> str:
        done = finish(self.start("cli", ["jobmill", *args], user), expect)
        return done.stdout + done.stderr

    def ask(self, path: str) -> dict:
        headers = {"Authorization": f"Bearer {SECRETS['JOBMILL_API_TOKEN']}"}
        request = Request(f"http://127.0.0.1:{self.server_port}{path}", headers=headers)
        return json.load(build_opener(ProxyHandler({})).open(request))

    def _volume(self, name: str, owner: int = OWNER) -> Path:
        if not (path := self._volumes / name.replace(".", "files")).exists():
            path.mkdir(parents=True)
            os.chown(path, owner, owner)
        return path


def make_base(buildah: tuple[object, ...], root: Path) -> None:
    """Debian with its own Python 3.11, under the name of the image that can't be pulled."""
    if not root.exists():
        packages = "--include=python3,python3-venv,python-is-python3,ca-certificates"
        run("debootstrap", "--variant=minbase", packages, "bookworm", root)
    shutil.copy(CERTIFICATES, f"{root}{CERTIFICATES}")  # For a proxy in front of the registries.
    container = run(*buildah, "from", "scratch")
    run(*buildah, "add", container, root, "/")
    names = "SSL_CERT_FILE", "PIP_CERT"
    env = [f"--env={name}={CERTIFICATES}" for name in names] + [
        f"--env=PATH={os.defpath}:/usr/sbin"
    ]
    run(*buildah, "config", *env, container)
    run(*buildah, "commit", "--rm", container, BASE)


def build_image(buildah: tuple[object, ...], debian: Path | None) -> None:
    if debian and BASE not in run(*buildah, "images", "--format", "{{.Name}}:{{.Tag}}"):
        make_base(buildah, debian)
    build = "bud", "--isolation=chroot", "-f", "deploy/Dockerfile", "-t", IMAGE
    run(*buildah, *build, *["--pull-never"] * bool(debian), ".", cwd=ROOT)
    print(run(*buildah, "images", IMAGE))


def check_image(folder: Path, buildah: tuple[object, ...]) -> None:
    with Mill(folder, embedded=True) as mill, ExitStack() as ending:
        ending.callback(run, *buildah, "rm", "--all")
        mill.provider.reply = standin.echo
        provider = {"OPENAI_BASE_URL": mill.provider.url, "MODEL_NAME": "test-model"}
        stack = Containers(mill, buildah, **SECRETS, **provider)
        stack.up("redis")
        eventually(lambda: stack.health("redis") == 0, what="Redis")
        for name in "worker", "server":
            ending.callback(os.killpg, stack.up(name).pid, signal.SIGKILL)
            eventually(lambda: stack.health(name) == 0, PATIENCE_SECONDS, f"the {name}")  # noqa: B023
        use_services(stack)


def use_services(stack: Containers) -> None:
    """As docs/operations.md has it."""
    assert finish(stack.start("worker", ["id", "-u"])).stdout.strip() == str(OWNER)
    rows = standin.week(0) + standin.week(1, standin.CHANGED)
    (stack.files / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    stack.cli("report", "in.jsonl", "--series", "s", "--out", "out.json", "--html", "out.html")
    figures = standin.figures(json.loads((stack.files / "out.json").read_text()))
    assert figures["late"] == (10, 49, "rising"), figures
    print("The worker made a report as the image's own user.")

    stack.cli("audit")
    search = "jobmill", "search", "my package never came", "--meaning"
    assert "late" in finish(stack.start("server", search)).stdout
    assert stack.ask("/v1/series/report?series=s")["topics"]
    print("Commands and the server read the archive, and searched it.")

    topics = stack.ask("/v1/series/topics?series=s")
    finish(stack.start("redis", ["sh", "-c", "redis-cli flushall"]))
    assert "jobmill restore" in stack.cli("status", expect=3)
    eventually(lambda: stack.health("worker") == 0, what="a waiting worker to count as healthy")
    stack.cli("restore", "--yes")
    assert stack.ask("/v1/series/topics?series=s") == topics
    print("Redis was flushed, and restored.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    checks = parser.add_subparsers(dest="check", required=True)
    checks.add_parser("compose")
    checks.add_parser("manifests").add_argument(
        "keda", help="a file, folder or URL with KEDA's CustomResourceDefinitions"
    )
    image = checks.add_parser("image")
    image.add_argument("--storage", type=Path, help="keep the image here")
    image.add_argument("--built", action="store_true", help="use the image that --storage has")
    image.add_argument(
        "--debian",
        type=Path,
        help=f"where no registry has {BASE}: build on this root, made by debootstrap if missing",
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if args.check == "compose":
            check_compose(folder)
        elif args.check == "manifests":
            check_manifests(folder, args.keda)
        else:
            storage = args.storage or folder / "storage"
            buildah = "buildah", "--root", storage, "--runroot", folder / "run"
            if not args.built:
                build_image(buildah, args.debian)
            check_image(folder, buildah)


if __name__ == "__main__":
    main()

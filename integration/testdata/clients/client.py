"""Lists, watches and execs with the Kubernetes client for Python. Its argument is a namespace that has the pod "p"."""

import sys

from kubernetes import client, config, stream, watch


def main(namespace: str) -> None:
    config.load_kube_config()
    core: client.CoreV1Api = client.CoreV1Api()
    print("listed", [pod.metadata.name for pod in core.list_namespaced_pod(namespace).items])
    for event in watch.Watch().stream(core.list_namespaced_pod, namespace):
        print("watched", event["type"], event["object"].metadata.name)
        break
    output: str = stream.stream(
        core.connect_get_namespaced_pod_exec, "p", namespace, command=["echo", "ran"], stdout=True, stderr=True
    )
    print(output, end="")


main(sys.argv[1])

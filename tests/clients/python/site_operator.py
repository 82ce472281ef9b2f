"""An ordinary operator on kopf, which knows nothing of ctrlmesh.

It keeps a ConfigMap for each page of a Site. After each change it runs a pod that checks the links, and
deletes that pod once it has succeeded.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import kopf
from kubernetes import client, config

SITES = ("example.com", "v1", "sites")
SITE_LABEL = "example.com/site"

config.load_incluster_config()
core = client.CoreV1Api()


@contextmanager
def tolerating(status: HTTPStatus) -> Iterator[None]:
    """Take one error status for success."""
    try:
        yield
    except client.ApiException as error:
        if error.status != status:
            raise


def child(kind: str, name: str, site: str, **fields: object) -> Any:  # noqa: ANN401
    """Return the manifest of an object that the Site being handled owns."""
    metadata = {"name": name, "labels": {SITE_LABEL: site}}
    manifest = {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}
    kopf.append_owner_reference(manifest)
    return manifest


def prune(namespace: str, site: str, keep: set[str]) -> None:
    """Delete the Site's other ConfigMaps."""
    for page in core.list_namespaced_config_map(namespace, label_selector=f"{SITE_LABEL}={site}").items:
        if page.metadata and page.metadata.name and page.metadata.name not in keep:
            core.delete_namespaced_config_map(page.metadata.name, namespace)


@kopf.on.create(*SITES)
@kopf.on.update(*SITES, field="spec")
def publish(body: kopf.Body, patch: kopf.Patch, **_: object) -> None:
    """Bring the pages up to date, and start the link check."""
    namespace, site, generation = (body.metadata[key] for key in ("namespace", "name", "generation"))
    pages = {f"{site}-{title}": text for title, text in body.spec["pages"].items()}
    for name, text in pages.items():
        page = child("ConfigMap", name, site, data={"text": text})
        with tolerating(HTTPStatus.CONFLICT):
            core.create_namespaced_config_map(namespace, page)
        core.patch_namespaced_config_map(name, namespace, page)
    prune(namespace, site, keep=set(pages))

    # Operators commonly delete an optional child without asking whether it exists.
    with tolerating(HTTPStatus.NOT_FOUND):
        core.delete_namespaced_pod(f"{site}-preview", namespace)

    spec = {"restartPolicy": "Never", "containers": [{"name": "check", "image": "link-check"}]}
    with tolerating(HTTPStatus.CONFLICT):
        core.create_namespaced_pod(namespace, child("Pod", f"{site}-check-{generation}", site, spec=spec))
    patch.status["observedGeneration"] = generation


@kopf.on.delete(*SITES)
def unpublish(body: kopf.Body, **_: object) -> None:
    """Delete the pages before the Site goes."""
    prune(body.metadata["namespace"], body.metadata["name"], keep=set())


@kopf.on.event("v1", "pods", labels={SITE_LABEL: kopf.PRESENT}, field="status.phase", value="Succeeded")
def clean_up(body: kopf.Body, **_: object) -> None:
    """Delete a link check that has succeeded."""
    with tolerating(HTTPStatus.NOT_FOUND):
        core.delete_namespaced_pod(body.metadata["name"], body.metadata["namespace"])

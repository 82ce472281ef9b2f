"""Lists and watches the ConfigMaps of every namespace with the official Python client.

../README.md lists the events that it prints.
"""

import json

from kubernetes import client, config, watch

CHANGES = {"ADDED": "add", "MODIFIED": "update", "DELETED": "delete"}


def emit(**fields: str) -> None:
    """Print one event."""
    print(json.dumps(fields), flush=True)


def key(config_map: client.V1ConfigMap) -> str:
    """Return namespace/name."""
    assert config_map.metadata is not None
    return f"{config_map.metadata.namespace}/{config_map.metadata.name}"


def main() -> None:
    """List, then watch from the list's version until stopped."""
    config.load_incluster_config()
    core = client.CoreV1Api()
    listed = core.list_config_map_for_all_namespaces()
    assert listed.metadata is not None
    for config_map in listed.items:
        emit(event="add", object=key(config_map))
    emit(event="synced")
    version = listed.metadata.resource_version
    for change in watch.Watch().stream(core.list_config_map_for_all_namespaces, resource_version=version):
        emit(event=CHANGES[change["type"]], object=key(change["object"]))


if __name__ == "__main__":
    main()

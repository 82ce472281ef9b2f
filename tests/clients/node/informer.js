// Runs an informer of the official Node client on the ConfigMaps of every namespace.
// ../README.md lists the events that it prints.

import { CoreV1Api, KubeConfig, makeInformer } from "@kubernetes/client-node";

/**
 * @param {string} event
 * @param {import("@kubernetes/client-node").V1ConfigMap} [configMap]
 * @returns {void}
 */
function emit(event, configMap) {
  const object = configMap && `${configMap.metadata?.namespace}/${configMap.metadata?.name}`;
  console.log(JSON.stringify({ event, object }));
}

const config = new KubeConfig();
config.loadFromCluster();
const core = config.makeApiClient(CoreV1Api);

const informer = makeInformer(config, "/api/v1/configmaps", () => core.listConfigMapForAllNamespaces());
informer.on("add", (configMap) => emit("add", configMap));
informer.on("update", (configMap) => emit("update", configMap));
informer.on("delete", (configMap) => emit("delete", configMap));
informer.on("error", (error) => {
  console.error(error);
  process.exit(1);
});
await informer.start();
emit("synced");

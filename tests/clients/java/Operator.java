import io.fabric8.kubernetes.api.model.ConfigMap;
import io.fabric8.kubernetes.client.KubernetesClient;
import io.fabric8.kubernetes.client.KubernetesClientBuilder;
import io.fabric8.kubernetes.client.extended.leaderelection.LeaderCallbacks;
import io.fabric8.kubernetes.client.extended.leaderelection.LeaderElectionConfigBuilder;
import io.fabric8.kubernetes.client.extended.leaderelection.resourcelock.LeaseLock;
import io.fabric8.kubernetes.client.informers.ResourceEventHandler;
import io.fabric8.kubernetes.client.informers.SharedIndexInformer;
import io.fabric8.kubernetes.client.informers.cache.Cache;
import java.time.Duration;
import java.util.concurrent.Executor;

/**
 * Plays an operator on fabric8, whose watches are WebSockets. ../README.md lists the events that it prints.
 */
final class Operator {
  private Operator() {}

  public static void main(String[] args) {
    // Handlers run on the thread that delivers an event, so every first "add" precedes "synced".
    Executor direct = Runnable::run;
    try (KubernetesClient client = new KubernetesClientBuilder().withTaskExecutor(direct).build()) {
      if (args.length == 1 && args[0].equals("--inform")) {
        inform(client);
      } else if (args.length == 2 && args[0].equals("--lock")) {
        String[] lock = args[1].split("/", 2);
        elect(client, lock[0], lock[1]);
      } else {
        throw new IllegalArgumentException("give --inform, or --lock NAMESPACE/NAME");
      }
    }
  }

  private static void inform(KubernetesClient client) {
    SharedIndexInformer<ConfigMap> informer = client.configMaps().inAnyNamespace().inform(new Reporter());
    emit("synced", "");
    informer.stopped().toCompletableFuture().join();
  }

  private static void elect(KubernetesClient client, String namespace, String name) {
    LeaderCallbacks callbacks =
        new LeaderCallbacks(() -> emit("leading", ""), () -> emit("lost", ""), holder -> emit("leader", holder));
    client
        .leaderElector()
        .withConfig(
            new LeaderElectionConfigBuilder()
                .withName(name)
                .withLock(new LeaseLock(namespace, name, System.getenv("POD_NAME")))
                .withLeaseDuration(Duration.ofSeconds(60))
                .withRenewDeadline(Duration.ofSeconds(40))
                .withRetryPeriod(Duration.ofSeconds(1))
                .withLeaderCallbacks(callbacks)
                .build())
        .build()
        .run();
  }

  /** Kubernetes names need no escaping in JSON. */
  private static void emit(String event, String object) {
    System.out.println("{\"event\":\"" + event + "\",\"object\":\"" + object + "\"}");
  }

  private static final class Reporter implements ResourceEventHandler<ConfigMap> {
    @Override
    public void onAdd(ConfigMap configMap) {
      emit("add", Cache.metaNamespaceKeyFunc(configMap));
    }

    @Override
    public void onUpdate(ConfigMap before, ConfigMap configMap) {
      emit("update", Cache.metaNamespaceKeyFunc(configMap));
    }

    @Override
    public void onDelete(ConfigMap configMap, boolean finalStateUnknown) {
      emit("delete", Cache.metaNamespaceKeyFunc(configMap));
    }
  }
}

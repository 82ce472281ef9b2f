import io.fabric8.kubernetes.api.model.ConfigMap;
import io.fabric8.kubernetes.client.KubernetesClient;
import io.fabric8.kubernetes.client.KubernetesClientBuilder;
import io.fabric8.kubernetes.client.extended.leaderelection.LeaderCallbacks;
import io.fabric8.kubernetes.client.extended.leaderelection.LeaderElectionConfigBuilder;
import io.fabric8.kubernetes.client.extended.leaderelection.resourcelock.LeaseLock;
import io.fabric8.kubernetes.client.http.AsyncBody;
import io.fabric8.kubernetes.client.http.HttpRequest;
import io.fabric8.kubernetes.client.http.HttpResponse;
import io.fabric8.kubernetes.client.http.Interceptor;
import io.fabric8.kubernetes.client.informers.ResourceEventHandler;
import io.fabric8.kubernetes.client.informers.SharedIndexInformer;
import io.fabric8.kubernetes.client.informers.cache.Cache;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Executor;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Plays an operator on fabric8, whose watches are WebSockets. ../README.md lists the events that it prints.
 */
final class Operator {
  private Operator() {}

  public static void main(String[] args) {
    // Handlers run on the thread that delivers an event, so every first "add" precedes "synced".
    Executor direct = Runnable::run;
    KubernetesClientBuilder builder =
        new KubernetesClientBuilder()
            .withTaskExecutor(direct)
            .withHttpClientBuilderConsumer(http -> http.addOrReplaceInterceptor("report", new WatchReporter()));
    try (KubernetesClient client = builder.build()) {
      SharedIndexInformer<ConfigMap> informer = client.configMaps().inAnyNamespace().inform(new ChangeReporter());
      emit("synced", "");
      for (String argument : args) {
        Matcher lock = Pattern.compile("--lock=(.+)/(.+)").matcher(argument);
        if (!lock.matches()) {
          throw new IllegalArgumentException(argument + ": the only flag is --lock=NAMESPACE/NAME");
        }
        elect(client, lock.group(1), lock.group(2));
      }
      informer.stopped().toCompletableFuture().join();
    }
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

  /** fabric8 falls back to plain HTTP without a word, so the tests need to hear how a watch was answered. */
  private static final class WatchReporter implements Interceptor {
    @Override
    public void after(HttpRequest request, HttpResponse<?> response, AsyncBody.Consumer<List<ByteBuffer>> body) {
      if (request.uri().toString().contains("watch=true")) {
        System.out.println("{\"event\":\"watch\",\"status\":" + response.code() + "}");
      }
    }
  }

  private static final class ChangeReporter implements ResourceEventHandler<ConfigMap> {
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

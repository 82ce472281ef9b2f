import io.fabric8.kubernetes.api.model.ConfigMap;
import io.fabric8.kubernetes.api.model.ConfigMapBuilder;
import io.fabric8.kubernetes.api.model.Namespaced;
import io.fabric8.kubernetes.api.model.ObjectMeta;
import io.fabric8.kubernetes.api.model.ObjectMetaBuilder;
import io.fabric8.kubernetes.api.model.apps.StatefulSet;
import io.fabric8.kubernetes.api.model.apps.StatefulSetBuilder;
import io.fabric8.kubernetes.client.CustomResource;
import io.fabric8.kubernetes.model.annotation.Group;
import io.fabric8.kubernetes.model.annotation.Version;
import io.javaoperatorsdk.operator.Operator;
import io.javaoperatorsdk.operator.api.config.LeaderElectionConfiguration;
import io.javaoperatorsdk.operator.api.config.LeaderElectionConfigurationBuilder;
import io.javaoperatorsdk.operator.api.reconciler.Cleaner;
import io.javaoperatorsdk.operator.api.reconciler.Context;
import io.javaoperatorsdk.operator.api.reconciler.DeleteControl;
import io.javaoperatorsdk.operator.api.reconciler.Reconciler;
import io.javaoperatorsdk.operator.api.reconciler.UpdateControl;
import io.javaoperatorsdk.operator.api.reconciler.Workflow;
import io.javaoperatorsdk.operator.api.reconciler.dependent.Dependent;
import io.javaoperatorsdk.operator.api.reconciler.dependent.DependentResource;
import io.javaoperatorsdk.operator.processing.dependent.kubernetes.CRUDKubernetesDependentResource;
import io.javaoperatorsdk.operator.processing.dependent.kubernetes.CRUDNoGCKubernetesDependentResource;
import io.javaoperatorsdk.operator.processing.dependent.workflow.Condition;
import java.time.Duration;
import java.util.Map;

/**
 * An ordinary operator on the Java Operator SDK, which knows nothing of ctrlmesh. It keeps a StatefulSet for each
 * Database, and a ConfigMap for as long as the Database has settings.
 */
public final class DatabaseOperator {
  private DatabaseOperator() {}

  public static void main(String[] args) throws InterruptedException {
    LeaderElectionConfiguration election =
        LeaderElectionConfigurationBuilder.aLeaderElectionConfiguration("database-operator")
            .withLeaseDuration(Duration.ofSeconds(40))
            .withRenewDeadline(Duration.ofSeconds(30))
            .build();
    Operator operator = new Operator(settings -> settings.withLeaderElectionConfiguration(election));
    operator.register(new DatabaseReconciler());
    operator.start();
    Thread.currentThread().join();
  }

  public record Spec(String image, int replicas, Map<String, String> settings) {}

  public record Status(long observedGeneration) {}

  @Group("example.com")
  @Version("v1")
  @SuppressWarnings("serial")
  public static final class Database extends CustomResource<Spec, Status> implements Namespaced {
    /** Metadata with its name and namespace alone, for a child or a status patch. */
    ObjectMeta sameName() {
      return new ObjectMetaBuilder().withName(getMetadata().getName()).withNamespace(getMetadata().getNamespace()).build();
    }
  }

  @Workflow(
      dependents = {
        @Dependent(type = Servers.class),
        @Dependent(type = Settings.class, reconcilePrecondition = HasSettings.class)
      })
  public static final class DatabaseReconciler implements Reconciler<Database>, Cleaner<Database> {
    @Override
    public UpdateControl<Database> reconcile(Database database, Context<Database> context) {
      Status status = new Status(database.getMetadata().getGeneration());
      // The SDK takes a user's edit that lands during a patch for its own write and ignores it, so avoid needless ones.
      if (status.equals(database.getStatus())) {
        return UpdateControl.noUpdate();
      }
      Database patch = new Database();
      patch.setMetadata(database.sameName());
      patch.setStatus(status);
      return UpdateControl.patchStatus(patch);
    }

    /** The SDK has deleted the StatefulSet by now. */
    @Override
    public DeleteControl cleanup(Database database, Context<Database> context) {
      return DeleteControl.defaultDelete();
    }
  }

  public static final class Servers extends CRUDNoGCKubernetesDependentResource<StatefulSet, Database> {
    @Override
    protected StatefulSet desired(Database database, Context<Database> context) {
      Map<String, String> labels = Map.of("database", database.getMetadata().getName());
      return new StatefulSetBuilder()
          .withMetadata(database.sameName())
          .withNewSpec()
          .withReplicas(database.getSpec().replicas())
          .withNewSelector().withMatchLabels(labels).endSelector()
          .withNewTemplate()
          .withNewMetadata().withLabels(labels).endMetadata()
          .withNewSpec().addNewContainer().withName("server").withImage(database.getSpec().image()).endContainer().endSpec()
          .endTemplate()
          .endSpec()
          .build();
    }
  }

  public static final class Settings extends CRUDKubernetesDependentResource<ConfigMap, Database> {
    @Override
    protected ConfigMap desired(Database database, Context<Database> context) {
      return new ConfigMapBuilder().withMetadata(database.sameName()).withData(database.getSpec().settings()).build();
    }
  }

  public static final class HasSettings implements Condition<ConfigMap, Database> {
    @Override
    public boolean isMet(DependentResource<ConfigMap, Database> settings, Database database, Context<Database> context) {
      return database.getSpec().settings() != null;
    }
  }
}

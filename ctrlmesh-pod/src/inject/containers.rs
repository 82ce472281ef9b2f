//! The containers that injection adds.

use serde_json::{Value, json};

use super::copies::mount_by_name;
use super::pod_json::{AGENT_CONTAINER, BACKEND_VARIABLE, INIT_CONTAINER};
use super::settings::{BackendChoice, InjectionSettings};
use super::volumes::{self, mount};
use crate::installation::{AGENT_UID, SERVICE_ACCOUNT_DIR, STATE_DIR, TRUST_DIR};
use crate::intercept::{self, COPIES_VOLUME, Intercepts};
use crate::ports::ADMIN_PORT;

/// How long the agent waits after SIGTERM for the last connection, where nothing stops it last.
const LINGER_SECONDS: u32 = 10;

/// The uid of `ctrlmesh-init wait`. It can be any but the agent's, whose connections are not redirected.
const WAIT_CONTAINER_UID: u32 = 65534;

/// The init container that redirects a pod in sidecar mode. `account` is the mount of the service-account volume that
/// the operator uses.
pub fn init(settings: &InjectionSettings, account: Value) -> Value {
    let mut command =
        vec![json!("ctrlmesh-init"), json!("install"), json!("--backend"), json!(settings.backend)];
    command.extend(settings.keep_cluster_ca.then(|| json!("--keep-cluster-ca")));

    let mut mounts =
        vec![account, mount(volumes::STATE, STATE_DIR, false), mount(volumes::TRUST, TRUST_DIR, false)];
    mounts.extend(settings.intercepts.volumes().into_iter().map(|it| mount_by_name(it, true)));
    if settings.policy_config_map.is_some() {
        // `ctrlmesh-init` reads the policy only to learn whether the pod is a shadow.
        command.push(policy_flag());
        mounts.push(mount(volumes::POLICY, volumes::POLICY_DIR, true));
        mounts.push(mount(volumes::POD, volumes::POD_DIR, true));
    }
    // The first two hand the state directory over to the agent.
    let mut capabilities = vec!["CHOWN", "DAC_OVERRIDE", "NET_ADMIN"];
    if settings.backend != BackendChoice::Iptables {
        capabilities.push("BPF");
        mounts.push(mount(volumes::CGROUP, volumes::CGROUP_DIR, true));
    }
    if settings.backend != BackendChoice::Ebpf {
        capabilities.push("NET_RAW");
    }

    let mut container = container(INIT_CONTAINER, settings, 0);
    container["command"] = command.into();
    let namespace =
        settings.policy_config_map.iter().map(|_| from_field("POD_NAMESPACE", "metadata.namespace"));
    container["env"] =
        with_intercepts([from_field("NODE_IP", "status.hostIP")].into_iter().chain(namespace), settings);
    container["volumeMounts"] = mounts.into();
    container["securityContext"]["capabilities"]["add"] = capabilities.into();
    container
}

/// The init container that waits for the node's agent. It is all that a pod runs of ctrlmesh in node mode.
pub fn wait_container(settings: &InjectionSettings, pod: &Value, account: Value) -> Value {
    let mut command = vec!["ctrlmesh-init", "wait"];
    command.extend(settings.keep_cluster_ca.then_some("--keep-cluster-ca"));
    let mut mounts = vec![account, mount(volumes::TRUST, TRUST_DIR, false)];
    // These are for the node's agent, but kubelet fills only the volumes that a container mounts.
    mounts.extend([
        mount(volumes::TOKEN, volumes::TOKEN_DIR, true),
        mount(volumes::POD, volumes::POD_DIR, true),
    ]);
    mounts
        .extend(settings.policy_config_map.iter().map(|_| mount(volumes::POLICY, volumes::POLICY_DIR, true)));

    // A cluster that assigns ids has done so before it calls any webhook.
    let contexts = [&pod["spec"]["containers"][0]["securityContext"], &pod["spec"]["securityContext"]];
    let own = contexts.into_iter().find_map(|it| u32::try_from(it["runAsUser"].as_u64()?).ok());
    let assigned = own.filter(|uid| settings.assigned_user_ids && *uid != 0);
    let mut container = container(INIT_CONTAINER, settings, assigned.unwrap_or(WAIT_CONTAINER_UID));
    // OpenShift's `anyuid` allows no profile, and the constraints that want one have given the pod theirs.
    if settings.assigned_user_ids && contexts.iter().all(|it| it["seccompProfile"].is_null()) {
        container["securityContext"].as_object_mut().and_then(|it| it.remove("seccompProfile"));
    }
    container["command"] = command.into();
    container["env"] =
        with_intercepts([json!({"name": BACKEND_VARIABLE, "value": settings.backend})], settings);
    container["volumeMounts"] = mounts.into();
    container
}

/// The agent's container in sidecar mode.
pub fn agent(settings: &InjectionSettings) -> Value {
    let mut command =
        vec![json!("ctrlmesh-agent"), json!("sidecar"), json!("--log-level"), json!(settings.log_level)];
    command.extend(settings.access_log.then(|| json!("--access-log")));
    let mut mounts = vec![
        mount(volumes::TOKEN, SERVICE_ACCOUNT_DIR, true),
        mount(volumes::STATE, STATE_DIR, false),
        mount(volumes::POD, volumes::POD_DIR, true),
    ];
    if settings.policy_config_map.is_some() {
        command.push(policy_flag());
        mounts.push(mount(volumes::POLICY, volumes::POLICY_DIR, true));
    }

    mounts.extend(settings.intercepts.volumes().into_iter().map(|it| mount_by_name(it, true)));
    mounts.extend(settings.intercepts.uses_copies().then(|| mount_by_name(COPIES_VOLUME, false)));

    let mut container = container(AGENT_CONTAINER, settings, AGENT_UID);
    container["resources"] = json!(settings.resources.clone().with_spool_request());
    let ready = json!({"path": "/readyz", "port": ADMIN_PORT});
    if settings.is_native() {
        container["restartPolicy"] = json!("Always");
        // The startup probe holds the next container back. It allows a day, since a restart would not help an agent
        // that waits for its shard.
        container["startupProbe"] = json!({"httpGet": ready, "periodSeconds": 1, "failureThreshold": 86_400});
    } else {
        // kubelet starts the next container when this hook returns, and signals all of them at once at the end.
        container["lifecycle"] = json!({"postStart": {"exec": {"command": ["ctrlmesh-agent", "wait"]}}});
        command.push(json!(format!("--linger-seconds={LINGER_SECONDS}")));
    }
    container["command"] = command.into();
    container["env"] = json!([
        from_field("POD_NAME", "metadata.name"),
        from_field("POD_NAMESPACE", "metadata.namespace"),
        from_field("POD_UID", "metadata.uid"),
    ]);
    container["ports"] = json!([{"name": "ctrlmesh-admin", "containerPort": ADMIN_PORT}]);
    container["readinessProbe"] = json!({"httpGet": ready, "periodSeconds": 5, "timeoutSeconds": 5});
    container["volumeMounts"] = mounts.into();
    container
}

/// The fields that all added containers share. The security context is complete, so that the pod's own `runAsUser` and
/// `runAsNonRoot` do not apply.
fn container(name: &str, settings: &InjectionSettings, uid: u32) -> Value {
    json!({
        "name": name,
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "resources": settings.resources,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsUser": uid,
            "runAsGroup": uid,
            "runAsNonRoot": uid != 0,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "seccompProfile": {"type": "RuntimeDefault"},
            "capabilities": {"drop": ["ALL"]},
        },
    })
}

fn policy_flag() -> Value {
    json!(format!("--policy={}/{}", volumes::POLICY_DIR, volumes::POLICY_KEY))
}

fn with_intercepts(
    variables: impl IntoIterator<Item = Value>,
    InjectionSettings { intercepts, .. }: &InjectionSettings,
) -> Value {
    variables.into_iter().chain((!intercepts.is_empty()).then(|| intercepts_variable(intercepts))).collect()
}

/// The environment variable that records `intercepts` in the pod's spec.
pub fn intercepts_variable(intercepts: &Intercepts) -> Value {
    // Escaped, since kubelet would expand `$(NAME)`.
    json!({"name": intercept::VARIABLE, "value": intercepts.to_string().replace('$', "\\u0024")})
}

fn from_field(variable: &str, field: &str) -> Value {
    json!({"name": variable, "valueFrom": {"fieldRef": {"fieldPath": field}}})
}

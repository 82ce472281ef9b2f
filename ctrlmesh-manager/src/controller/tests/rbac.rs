//! The Roles and RoleBindings of meshed ServiceAccounts.

use super::*;

const AGENT_ROLE: &str = "ns/ctrlmesh:agent:db";
const LOCK_ROLE: &str = "ns/ctrlmesh:lock:ns:db";
const RBAC: [&str; 2] = ["roles", "rolebindings"];

#[tokio::test(start_paused = true)]
async fn a_renamed_lock_gets_only_the_verbs_that_its_original_has() {
    let fixture = ReconcilerFixture::sharded().await;
    let rule = || fixture.api.get("roles", LOCK_ROLE)["rules"][0].clone();
    assert_eq!(rule()["resourceNames"], json!(["lock---db-1-normal"]));
    assert_eq!(rule()["verbs"], json!(["update", "get", "patch"]));

    fixture.api.deny_in_reviews("patch");
    assert_eq!(fixture.reconcile().await.writes, [""; 0], "the last review is still cached");
    wait_seconds(5).await;
    fixture.reconcile().await;
    assert_eq!(rule()["verbs"], json!(["update", "get"]));

    fixture.api.deny_in_reviews("update");
    wait_seconds(5).await;
    fixture.reconcile().await;
    assert_eq!(fixture.api.names("roles"), [AGENT_ROLE]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_access_review_takes_no_lock_away() {
    let fixture = ReconcilerFixture::sharded().await;
    fixture.api.fail("create subjectaccessreviews", 500);
    wait_seconds(5).await;
    let outcome = fixture.reconcile().await;
    assert_eq!(outcome.messages(), ["cannot review db's right to lock: InternalError (500)"]);
    assert_eq!(outcome.writes_to(&RBAC), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_edited_role_and_an_edited_binding_are_restored() {
    let fixture = ReconcilerFixture::sharded().await;
    fixture.api.edit("roles", AGENT_ROLE, json!({"rules": []}));
    fixture.api.edit("rolebindings", LOCK_ROLE, json!({"subjects": [{"kind": "User", "name": "someone"}]}));
    assert_eq!(
        fixture.settle().await,
        [format!("apply roles {AGENT_ROLE}"), format!("apply rolebindings {LOCK_ROLE}")]
    );
}

#[tokio::test(start_paused = true)]
async fn the_grants_of_a_deleted_pod_are_removed_from_every_namespace_and_no_other_role_is() {
    let fixture = ReconcilerFixture::sharded().await;
    let labels = json!({keys::GRANTED_TO: "ns"});
    fixture.api.insert("roles", json!({"metadata": {"namespace": "ns", "name": "users", "labels": labels}}));
    let lock =
        json!({"namespace": "locks", "resource": "leases", "name": "lock", "renamed": "lock---db-1-normal"});
    fixture.report(LEASE, json!({"locks": [lock]}));
    fixture.settle().await;

    fixture.api.remove("pods", "ns/db-0");
    assert_eq!(
        fixture.reconcile().await.writes_to(&RBAC),
        [
            "delete rolebindings locks/ctrlmesh:lock:ns:db",
            "delete rolebindings ns/ctrlmesh:lock:ns:db",
            "delete roles locks/ctrlmesh:lock:ns:db",
            "delete roles ns/ctrlmesh:lock:ns:db",
        ],
        "the agent must still be able to report that it has stopped"
    );
    wait_seconds(100).await;
    fixture.settle().await;
    assert_eq!(fixture.api.names("roles"), ["ns/users"]);
    assert_eq!(fixture.api.names("rolebindings"), [""; 0]);
}

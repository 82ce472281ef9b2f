//! The Secret, the `caBundle`s, and the certificate that is served.

use std::time::Duration;

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::apiserver::fake::FakeApiserver;
use crate::webhook::certificate::CertificateSource;

const SECRET: &str = "system/ctrlmesh-webhook";
const PERIOD: Duration = Duration::from_secs(3600);
const CONFIGURATIONS: [&str; 2] = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];

/// Returns an apiserver with the chart's empty Secret, and a replica's source of certificates.
fn installed() -> (FakeApiserver, CertificateSource) {
    let api = FakeApiserver::with_chart();
    api.insert("secrets", json!({"metadata": {"namespace": "system", "name": "ctrlmesh-webhook"}}));
    let source = CertificateSource::secret(&api.client(), "system", PERIOD);
    (api, source)
}

fn decode(value: &Value) -> String {
    String::from_utf8(serde_json::from_value::<ByteString>(value.clone()).unwrap().0).unwrap()
}

fn is_trusted(api: &FakeApiserver, certificate: &str) -> bool {
    let bundle = |resource| decode(&api.get(resource, "ctrlmesh")["webhooks"][0]["clientConfig"]["caBundle"]);
    CONFIGURATIONS.into_iter().all(|resource| bundle(resource).contains(certificate))
}

#[tokio::test(start_paused = true)]
async fn the_first_replica_stores_and_publishes_a_certificate_and_the_second_writes_nothing() {
    let (api, source) = installed();
    let first = source.read().await.unwrap();
    assert_eq!(
        api.take_writes(),
        [
            "update secrets system/ctrlmesh-webhook",
            "patch mutatingwebhookconfigurations ctrlmesh",
            "patch validatingwebhookconfigurations ctrlmesh",
        ]
    );
    assert!(is_trusted(&api, &first.certificate));
    assert!(CertificateSource::secret(&api.client(), "system", PERIOD).read().await.unwrap() == first);
    assert_eq!(api.take_writes(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_loses_the_race_for_the_secret_publishes_nothing() {
    let (api, source) = installed();
    api.fail("update secrets", 409);
    assert!(source.read().await.is_err());
    assert_eq!(api.take_writes(), ["update secrets system/ctrlmesh-webhook"]);
}

#[tokio::test(start_paused = true)]
async fn a_certificate_is_trusted_before_it_is_served_and_for_one_period_after() {
    let (api, source) = installed();
    let first = source.read().await.unwrap();
    sleep(PERIOD - Duration::from_secs(1)).await;
    assert!(source.read().await.unwrap() == first);
    sleep(Duration::from_secs(1)).await;
    let second = source.read().await.unwrap();
    assert!(second != first && is_trusted(&api, &second.certificate));
    source.read().await.unwrap();
    assert!(is_trusted(&api, &first.certificate));

    sleep(PERIOD).await;
    source.read().await.unwrap();
    source.read().await.unwrap();
    assert!(is_trusted(&api, &second.certificate) && !is_trusted(&api, &first.certificate));
}

#[tokio::test(start_paused = true)]
async fn a_rotation_waits_for_a_round_in_which_both_bundles_were_already_right() {
    for resource in CONFIGURATIONS {
        let (api, source) = installed();
        let unpatched = api.get(resource, "ctrlmesh");
        let first = source.read().await.unwrap();
        sleep(PERIOD).await;
        api.insert(resource, unpatched);
        assert!(source.read().await.unwrap() == first && is_trusted(&api, &first.certificate), "{resource}");
        assert!(source.read().await.unwrap() != first, "{resource}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_is_incomplete_or_of_another_format_is_filled_anew() {
    for damage in [json!({"next.key": null}), json!({"format": "Mg=="}), json!({"since": "bmV2ZXI="})] {
        let (api, source) = installed();
        let first = source.read().await.unwrap();
        api.edit("secrets", SECRET, json!({"data": damage}));
        let second = source.read().await.unwrap();
        assert!(second != first && is_trusted(&api, &second.certificate), "{damage}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_certificate_file_leaves_the_last_good_one_in_use() {
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(dir.path().join(name), text).unwrap();
    let (old, new) = (installed().1.read().await.unwrap(), installed().1.read().await.unwrap());
    let (sender, mut served) = watch::channel(None);
    tokio::spawn(CertificateSource::Files(dir.path().to_owned()).keep_current(sender, Default::default()));
    let mut is_replaced = async || {
        sleep(Duration::from_secs(6)).await;
        served.borrow_and_update().has_changed()
    };

    assert!(!is_replaced().await, "there are no files yet");
    write("tls.crt", &old.certificate);
    write("tls.key", &old.key);
    assert!(is_replaced().await);
    assert!(!is_replaced().await, "the files are the same");
    write("tls.crt", &new.certificate);
    assert!(!is_replaced().await, "the key does not match");
    write("tls.key", &new.key);
    assert!(is_replaced().await);
}

//! Tests of the labeller against the fake apiserver.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use ctrlmesh_api::resource::keys;
use ctrlmesh_control::label::LabellingProgress;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Labeller, LabellerOptions};
use crate::apiserver::fake::FakeApiserver;

const WEBHOOK_CONFIGS: &str = "mutatingwebhookconfigurations";
const UPDATE: &str = "update mutatingwebhookconfigurations ctrlmesh-labels";

/// A fake apiserver with ConfigMaps, and the inputs and the output of a labeller of one resource.
struct LabellerFixture {
    api: FakeApiserver,
    options: LabellerOptions,
    is_wanted: Cell<bool>,
    reported: RefCell<Option<LabellingProgress>>,
}

impl LabellerFixture {
    /// Starts with `count` ConfigMaps, to be labelled at one a second, which makes pages of ten.
    fn new(count: u32) -> Self {
        let api = FakeApiserver::with_chart();
        (0..count).for_each(|index| api.insert("configmaps", config_map(index)));
        let options = LabellerOptions { label_resources: vec!["configmaps".parse().unwrap()], label_rate: 1 };
        Self { api, options, is_wanted: Cell::new(true), reported: RefCell::default() }
    }

    /// Runs the labeller of a newly elected leader for as long as `test` takes.
    async fn while_leading(&self, test: impl Future<Output = ()>) {
        let labeller = Labeller::new(self.api.client(), &self.options);
        let run = labeller.run(
            |_| self.is_wanted.get(),
            |all| drop(self.reported.replace(all.into_values().next().flatten())),
        );
        tokio::select! {
            never = run => match never {},
            () = test => {}
        }
    }

    fn progress(&self) -> LabellingProgress {
        self.reported.borrow().clone().unwrap()
    }

    fn labelled_count(&self) -> usize {
        let is_labelled =
            |name: &&String| self.api.get("configmaps", name)["metadata"]["labels"][keys::NAMESPACE] == "ns";
        self.api.names("configmaps").iter().filter(is_labelled).count()
    }

    fn webhook_count(&self) -> usize {
        self.api.get(WEBHOOK_CONFIGS, "ctrlmesh-labels")["webhooks"].as_array().map_or(0, Vec::len)
    }
}

fn config_map(index: u32) -> Value {
    json!({"metadata": {"namespace": "ns", "name": format!("map-{index:02}"), "labels": {"own": "label"}}})
}

/// Waits a little longer than `seconds`, so that what is due exactly then has happened.
async fn wait_seconds(seconds: u64) {
    sleep(Duration::from_secs(seconds) + Duration::from_millis(10)).await;
}

#[tokio::test(start_paused = true)]
async fn the_webhooks_are_stored_before_each_object_is_patched_once() {
    let fixture = LabellerFixture::new(2);
    fixture.while_leading(wait_seconds(60)).await;
    let dry_run = format!("{UPDATE} (dry run)");
    assert_eq!(
        fixture.api.take_writes(),
        [&dry_run, UPDATE, "patch configmaps ns/map-00", "patch configmaps ns/map-01", &dry_run, UPDATE]
    );
    assert_eq!(fixture.api.get("configmaps", "ns/map-00")["metadata"]["labels"]["own"], "label");
    assert!(fixture.progress().since.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_backfill_keeps_to_its_rate_and_goes_through_every_page() {
    let fixture = LabellerFixture::new(25);
    let test = async {
        wait_seconds(15).await;
        assert_eq!(fixture.labelled_count(), 15);
        assert_eq!(fixture.progress(), LabellingProgress { since: None, written: 10, error: None });
        wait_seconds(15).await;
        assert_eq!(fixture.labelled_count(), 25);
        assert!(fixture.progress().since.is_some());
    };
    fixture.while_leading(test).await;
}

#[tokio::test(start_paused = true)]
async fn an_object_that_cannot_be_patched_keeps_the_backfill_incomplete_but_not_the_others_unlabelled() {
    let fixture = LabellerFixture::new(3);
    fixture.api.fail("patch configmaps ns/map-01", 403);
    let test = async {
        wait_seconds(100).await;
        let error = Some("cannot write ns/map-01: Forbidden (403)".to_owned());
        assert_eq!(fixture.progress(), LabellingProgress { since: None, written: 2, error });
        fixture.api.recover();
        wait_seconds(30).await;
        assert!(fixture.progress().since.is_some() && fixture.progress().error.is_none());
    };
    fixture.while_leading(test).await;
}

#[tokio::test(start_paused = true)]
async fn an_object_that_is_deleted_during_a_sweep_is_no_error() {
    let fixture = LabellerFixture::new(2);
    let test = async {
        wait_seconds(1).await;
        fixture.api.remove("configmaps", "ns/map-01");
        wait_seconds(2).await;
        assert!(fixture.api.take_writes().contains(&"patch configmaps ns/map-01".to_owned()));
        assert_eq!(fixture.progress().error, None);
    };
    fixture.while_leading(test).await;
}

#[tokio::test(start_paused = true)]
async fn an_object_that_the_webhook_missed_is_labelled_by_the_audit_or_by_a_new_leader() {
    let fixture = LabellerFixture::new(0);
    let test = async {
        wait_seconds(30).await;
        fixture.api.insert("configmaps", config_map(0));
        wait_seconds(500).await;
        assert_eq!(fixture.labelled_count(), 0);
        wait_seconds(100).await;
        assert_eq!(fixture.labelled_count(), 1);
    };
    fixture.while_leading(test).await;
    let since = fixture.progress().since;

    fixture.api.insert("configmaps", config_map(1));
    fixture.while_leading(wait_seconds(2)).await;
    assert_eq!((fixture.labelled_count(), fixture.progress().since), (2, since));
}

#[tokio::test(start_paused = true)]
async fn labels_that_are_no_longer_wanted_are_removed_without_finishing_the_backfill() {
    let fixture = LabellerFixture::new(25);
    let test = async {
        wait_seconds(5).await;
        fixture.is_wanted.set(false);
        wait_seconds(20).await;
        assert_eq!((fixture.labelled_count(), fixture.webhook_count()), (0, 1));
        wait_seconds(920).await;
        assert_eq!(fixture.webhook_count(), 0);
    };
    fixture.while_leading(test).await;
}

#[tokio::test(start_paused = true)]
async fn an_apiserver_without_match_conditions_gets_no_webhook_and_no_label() {
    let fixture = LabellerFixture::new(1);
    fixture.api.drop_match_conditions();
    fixture.while_leading(wait_seconds(10)).await;
    assert_eq!((fixture.labelled_count(), fixture.webhook_count()), (0, 0));
    assert!(fixture.progress().error.unwrap().contains("needs Kubernetes 1.28"));
}

#[tokio::test(start_paused = true)]
async fn agents_are_told_to_stop_relying_on_labels_only_by_a_failure_that_will_not_pass() {
    for (code, is_still_complete) in [(500, true), (403, false), (404, false)] {
        let fixture = LabellerFixture::new(1);
        let test = async {
            wait_seconds(30).await;
            fixture.api.fail("get mutatingwebhookconfigurations", code);
            wait_seconds(10).await;
        };
        fixture.while_leading(test).await;
        assert_eq!(fixture.progress().since.is_some(), is_still_complete, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_resource_that_is_missing_or_has_no_namespace_is_reported() {
    for (resource, error) in [
        ("nodes", "only a namespaced resource can be labelled"),
        ("widgets.example.com", "the cluster has no such resource"),
    ] {
        let mut fixture = LabellerFixture::new(0);
        fixture.options.label_resources = vec![resource.parse().unwrap()];
        fixture.while_leading(wait_seconds(30)).await;
        assert_eq!(
            fixture.progress(),
            LabellingProgress { since: None, written: 0, error: Some(error.to_owned()) }
        );
    }
}

//! Allow, deny, limit, delay, abort and pause.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use ctrlmesh_api::resource::keys;
use ctrlmesh_pod::installation::EGRESS_PORT;
use ctrlmesh_tests::manifest::{file, resource};
use ctrlmesh_tests::{
    AgentMode, Backend, Cluster, MockServer, NODE, OutsideHost, Protocol, Result, RunCommand, TestAuthority,
    in_each_setup, json,
};
use http::{Request, Response};
use hyper::body::Incoming;
use tokio::net::TcpListener;

use super::{EgressHosts, FOREIGN, LB, UNOPENED, breaker, client, code, failure, policy};

in_each_setup!(
    every_rule_holds_for_http_and_https,
    unopened_tls_goes_by_its_server_name,
    an_allowed_name_leads_to_no_other_address,
    a_pod_that_did_not_opt_in_is_untouched,
    the_explicit_form_is_governed_too,
);

const DELAY: Duration = Duration::from_millis(700);

async fn every_rule_holds_for_http_and_https(mode: AgentMode, backend: Backend) -> Result<()> {
    let world = EgressHosts::start().await?;
    for scheme in ["http", "https"] {
        let pod = world.pod(mode, backend).await?.policy(policy(scheme)).start().await?;
        let lb = client(&pod, scheme, &world.ours, LB).await?;
        for lb in Protocol::BOTH.map(|it| lb.protocol(it)) {
            assert_eq!(lb.get("/pools?a=%2F").send().await?.success()?.text(), "GET /pools?a=%2F");
            let denied = lb.delete("/pools/web").send().await?;
            assert!(denied.status == 403 && denied.text().contains("ourHosts"), "{denied:?}");
            assert_eq!(code(&lb, "GET", "/broken").await?, 500);
        }
        assert_eq!(world.ours.take_requests(), ["GET /pools?a=%2F"; 2]);

        let start = Instant::now();
        assert_eq!(code(&lb, "POST", "/web/drain").await?, 200);
        assert!(start.elapsed() >= DELAY);

        let mut codes = Vec::new();
        for path in ["/pools/a", "//pools/b", "/x/../pools/c", "/%70ools/d", "/other"] {
            codes.push(code(&lb, "POST", path).await?);
        }
        assert_eq!(codes, [200, 200, 200, 429, 200]);
        assert_eq!(world.ours.take_requests().len(), 5);

        let labels = [&format!("host=\"{LB}\""), &format!("protocol=\"{scheme}\""), "outcome=\"denied\""];
        assert_eq!(pod.metric("ctrlmesh_egress_calls_total", &labels).await?, 2);
        let stock = pod.command("curl").args(["-sS", &format!("{scheme}://{LB}/stock")]).run().await?;
        assert_eq!(stock, "GET /stock");
        assert_eq!(world.ours.take_requests(), [stock]);
        pod.client()?.read("/version").await?;
    }
    Ok(())
}

async fn unopened_tls_goes_by_its_server_name(mode: AgentMode, backend: Backend) -> Result<()> {
    let world = EgressHosts::start().await?;
    let pod = world.pod(mode, backend).await?.policy(policy("https")).start().await?;
    let api = world.end_to_end(&pod, &world.ours, UNOPENED)?;
    assert_eq!(code(&api, "GET", "/").await?, 200);
    let by_v6 = api.at((world.ours.addresses().v6, 443).into());
    assert_eq!(code(&by_v6, "GET", "/").await?, 200);
    assert!(failure(&world.end_to_end(&pod, &world.foreign, FOREIGN)?).await?.contains("AccessDenied"));
    assert!(failure(&world.end_to_end(&pod, &world.ours, LB)?).await?.contains("UnknownIssuer"));

    let host = json!([{"method": "*", "url": format!("https://{UNOPENED}/*")}]);
    let bucket = json!({"burst": 1, "limit": 1, "interval": "1h"});
    let limit = json!({"name": "once", "triggerPolicy": "LimiterOnly", "bucket": bucket, "restRules": host});
    let delay = json!({"delay": {"fixedDelay": "700ms", "percent": 100}, "match": host});
    let abort = json!({"abort": {"httpStatus": 500, "percent": 100}, "match": [{"url": format!("https://{FOREIGN}")}]});
    let faults = resource("FaultInjection", "flaky", json!({"httpFault": [delay, abort]}));
    pod.set_policy(file(&[resource("CircuitBreaker", "careful", json!({"rateLimitings": [limit]})), faults]))
        .await?;
    let start = Instant::now();
    assert_eq!(code(&api, "GET", "/").await?, 200);
    assert!(start.elapsed() >= DELAY);
    assert!(failure(&api).await?.contains("AccessDenied"));
    assert!(failure(&world.end_to_end(&pod, &world.foreign, FOREIGN)?).await?.contains("InternalError"));
    assert_eq!([world.ours.take_requests().len(), world.foreign.take_requests().len()], [3, 0]);
    Ok(())
}

async fn an_allowed_name_leads_to_no_other_address(mode: AgentMode, backend: Backend) -> Result<()> {
    let world = EgressHosts::start().await?;
    let pod = world.pod(mode, backend).await?.policy(policy("https")).start().await?;
    for scheme in ["http", "https"] {
        let reply = client(&pod, scheme, &world.foreign, LB).await?.get("/").send().await?;
        assert!(reply.status == 502 && reply.text().contains("is no address of"), "{reply:?}");
    }
    assert!(failure(&world.end_to_end(&pod, &world.foreign, UNOPENED)?).await?.contains("InternalError"));
    let fronted = client(&pod, "https", &world.ours, LB).await?.get("/").header("host", FOREIGN);
    assert_eq!(fronted.send().await?.status, 421);
    assert_eq!(code(&client(&pod, "http", &world.foreign, FOREIGN).await?, "GET", "/").await?, 403);
    assert_eq!([world.ours.take_requests().len(), world.foreign.take_requests().len()], [0, 0]);
    Ok(())
}

async fn a_pod_that_did_not_opt_in_is_untouched(mode: AgentMode, backend: Backend) -> Result<()> {
    let world = EgressHosts::start().await?;
    let pod = world.bystander(mode, backend).await?.policy(policy("https")).start().await?;
    assert!(pod.connect((Ipv4Addr::LOCALHOST, EGRESS_PORT).into()).await.is_err());
    assert_eq!(pod.command("sh").args(["-c", "echo $SSL_CERT_FILE"]).run().await?, "\n");
    // With no agent to pass anything on.
    pod.agent().kill();
    assert_eq!(code(&world.end_to_end(&pod, &world.ours, LB)?, "GET", "/broken").await?, 200);
    assert_eq!(code(&client(&pod, "http", &world.foreign, FOREIGN).await?, "DELETE", "/").await?, 200);
    Ok(())
}

async fn the_explicit_form_is_governed_too(mode: AgentMode, backend: Backend) -> Result<()> {
    let world = EgressHosts::start().await?;
    let pod = world.pod(mode, backend).await?.policy(policy("https")).start().await?;
    let agent = pod.client_of((Ipv4Addr::LOCALHOST, EGRESS_PORT));
    for (url, expected) in [
        (format!("https://{UNOPENED}/pools?a=b"), 200),
        (format!("http://{LB}"), 200),
        (format!("https://{LB}/broken"), 500),
        (format!("https://{FOREIGN}/"), 403),
        ("lb".to_owned(), 400),
    ] {
        assert_eq!(
            agent.get("/own").header("Mesh-Real-Endpoint", &url).send().await?.status,
            expected,
            "{url}"
        );
    }
    assert_eq!(world.ours.take_requests(), ["GET /pools?a=b", "GET /own"]);

    let rule =
        json!({"name": "old", "interceptType": "Blacklist", "contents": [world.foreign.addresses().v4]});
    pod.set_policy(breaker(json!({"trafficInterceptRules": [rule]}))).await?;
    assert_eq!(
        agent.get("/").header("Mesh-Real-Endpoint", format!("http://{FOREIGN}")).send().await?.status,
        403
    );
    Ok(())
}

#[tokio::test]
async fn a_pause_or_a_dry_run_holds_all_but_the_whitelisted() -> Result<()> {
    let world = EgressHosts::start().await?;
    let pod = world.pod(AgentMode::Sidecar, Backend::Auto).await?.start().await?;
    let (foreign, unopened) = (
        client(&pod, "http", &world.foreign, FOREIGN).await?,
        world.end_to_end(&pod, &world.ours, UNOPENED)?,
    );
    let kept_alive = unopened.connect().await?;
    assert_eq!([code(&foreign, "GET", "/").await?, code(&kept_alive, "GET", "/").await?], [200, 200]);

    for writes in ["Paused", "DryRun"] {
        pod.set_policy(breaker(json!({"writes": writes}))).await?;
        assert_eq!(code(&foreign, "GET", "/").await?, 429);
        assert!(failure(&unopened).await?.contains("AccessDenied"));
        failure(&kept_alive).await?;

        let rule = json!({"name": "api", "interceptType": "Whitelist", "contents": [UNOPENED]});
        pod.set_policy(breaker(json!({"writes": writes, "trafficInterceptRules": [rule]}))).await?;
        assert_eq!(code(&unopened, "POST", "/").await?, 200);
    }
    assert_eq!(world.foreign.take_requests(), ["GET /"]);
    assert_eq!(world.ours.take_requests(), ["GET /", "POST /", "POST /"]);
    Ok(())
}

#[tokio::test]
async fn a_refused_call_leaves_its_connection_usable() -> Result<()> {
    let world = EgressHosts::start().await?;
    let rule = json!({"name": "lb", "interceptType": "Blacklist", "contents": [LB]});
    let policy = breaker(json!({"trafficInterceptRules": [rule]}));
    let pod = world.pod(AgentMode::Sidecar, Backend::Auto).await?.policy(policy).start().await?;
    for scheme in ["http", "https"] {
        let client = client(&pod, scheme, &world.ours, LB).await?;
        crate::refusals::assert_refused_in_good_order(&client, "/", 403).await?;
    }
    assert!(world.ours.take_requests().is_empty());
    Ok(())
}

#[tokio::test]
async fn an_inspected_host_must_prove_itself_and_the_ca_vouches_for_no_other() -> Result<()> {
    let world = EgressHosts::start().await?;
    let impostor = OutsideHost::start(&TestAuthority::new()?.server([LB])?).await?;
    let pod = world.pod(AgentMode::Sidecar, Backend::Auto).await?.start().await?;
    let reply = client(&pod, "https", &impostor, LB).await?.get("/").send().await?;
    assert!(reply.status == 502 && reply.text().contains("UnknownIssuer"), "{reply:?}");
    assert!(impostor.take_requests().is_empty());

    let script = r#"openssl x509 -noout -ext nameConstraints -in "$SSL_CERT_FILE""#;
    let limits = pod.command("sh").args(["-c", script]).run().await?;
    assert!(limits.contains("Permitted") && limits.contains(&format!("DNS:{LB}")), "{limits}");
    Ok(())
}

#[tokio::test]
async fn a_rule_that_needs_a_path_on_an_unopened_host_is_reported() -> Result<()> {
    let world = EgressHosts::start().await?;
    let pod = world.pod(AgentMode::Sidecar, Backend::Auto).await?.start().await?;
    pod.set_policy(policy("https").replace("lb.example.com/pools", "api.example.com/pools")).await?;
    let log = pod.agent().log();
    assert!(log.contains("restRules[0]") && log.contains("does not apply to unopened TLS"), "{log}");
    assert!(!log.contains("httpFault[0]"), "{log}");
    Ok(())
}

#[tokio::test]
async fn a_dead_address_is_passed_over_as_its_client_would_have() -> Result<()> {
    let world = EgressHosts::start().await?;
    let pod =
        world.pod(AgentMode::Sidecar, Backend::Auto).await?.host_alias(UNOPENED, NODE.v6).start().await?;
    let (plain, secure) =
        (client(&pod, "http", &world.ours, UNOPENED).await?, world.end_to_end(&pod, &world.ours, UNOPENED)?);
    for (client, port) in [(&plain, 80), (&secure, 443)] {
        assert_eq!(code(&client.at((NODE.v6, port).into()), "GET", "/").await?, 200);
    }
    assert_eq!(code(&plain.at((NODE.v4, 80).into()), "GET", "/").await?, 502, "that is none of the name's");
    Ok(())
}

#[tokio::test]
async fn an_upgrade_to_http2_cannot_hide_later_requests() -> Result<()> {
    let listener = TcpListener::bind((NODE.v4, 0)).await?;
    let server = MockServer::on(listener, None, async |request: Request<Incoming>| {
        let code = if request.headers().contains_key("upgrade") { 101 } else { 200 };
        Ok(Response::builder().status(code).body(String::new())?)
    })?;
    let port = server.address().port().to_string();
    let pod =
        Cluster::shared().await?.pod(Backend::Auto).annotation(keys::EGRESS_PORTS, port).start().await?;
    let client = pod.client_of(server.address());
    for (protocol, expected) in [("h2c", 200), ("websocket", 101)] {
        let request = client.get("/").header("connection", "Upgrade").header("upgrade", protocol);
        assert_eq!(request.send().await?.status, expected);
    }
    Ok(())
}

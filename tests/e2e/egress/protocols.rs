//! What is neither HTTP nor TLS passes or is refused, and never hangs.

use ctrlmesh_tests::{AgentMode, Backend, OutsideHost, Pod, Result, in_each_setup, json, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{EgressHosts, FOREIGN, LB, breaker};

in_each_setup!(other_protocols_pass_or_are_refused);

/// Redis, the start of an HTTP request and the start of a TLS record.
const OPENINGS: [&[u8]; 4] = [b"*1\r\n$4\r\nPING\r\n", b"GET key\r\n", b"GET", &[22, 3, 1]];

async fn other_protocols_pass_or_are_refused(mode: AgentMode, backend: Backend) -> Result<()> {
    let world = EgressHosts::start().await?;
    let pod = world.pod(mode, backend).await?.start().await?;
    let both = async |host: &OutsideHost| {
        let greeted = talk(&pod, host, OutsideHost::GREETER, b"", OutsideHost::GREETING.as_bytes());
        let echoed = OPENINGS.map(|it| talk(&pod, host, OutsideHost::ECHO, it, it));
        let (greeted, echoed) = tokio::try_join!(greeted, futures_util::future::try_join_all(echoed))?;
        anyhow::Ok([vec![greeted], echoed].concat())
    };
    assert_eq!(both(&world.foreign).await?, [true; 5]);

    for (kind, host) in [
        ("Whitelist", json!(world.ours.addresses().v4)),
        ("Whitelist", json!(LB)),
        ("Blacklist", json!(FOREIGN)),
    ] {
        let rule = json!({"name": "one", "interceptType": kind, "contents": [host]});
        pod.set_policy(breaker(json!({"trafficInterceptRules": [rule]}))).await?;
        let (ours, foreign) = tokio::try_join!(both(&world.ours), both(&world.foreign))?;
        assert_eq!((ours, foreign), (vec![true; 5], vec![false; 5]), "{rule}");
    }
    Ok(())
}

/// Whether `expected` comes back. It fails if neither that nor the end of the connection does.
pub async fn talk(pod: &Pod, host: &OutsideHost, port: u16, sent: &[u8], expected: &[u8]) -> Result<bool> {
    let (mut socket, mut heard) = (pod.connect(host.at(port)).await?, vec![0; expected.len()]);
    socket.write_all(sent).await?;
    Ok(within("the connection answers or ends", socket.read_exact(&mut heard)).await?.is_ok()
        && heard == expected)
}

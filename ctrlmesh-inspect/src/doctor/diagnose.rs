//! Runs all the checks on what has been read of a cluster.

use ctrlmesh_api::resource::keys;

use super::finding::{DoctorFinding, FindingCause};
use super::snapshot::ClusterSnapshot;
use super::{injection, installation, pods, policy};

/// Runs every check. Causes are listed ahead of their effects.
pub fn diagnose(cluster: &ClusterSnapshot) -> Vec<DoctorFinding> {
    let mut findings = installation::examine(cluster);
    for examined in &cluster.namespaces {
        let found = [
            injection::examine(examined),
            policy::examine(examined, cluster),
            pods::examine(examined, cluster),
        ];
        let placed = |it| DoctorFinding { namespace: examined.snapshot.name.clone(), ..it };
        findings.extend(found.into_iter().flatten().map(placed));
    }
    if cluster.meshed_pods() == 0 {
        let fix = format!(
            "pick the operator's namespace with -n, or label its pod template {}=true",
            keys::ENABLE_PROXY
        );
        findings.push(FindingCause::NothingMeshed.on("", "no pod here has an agent", fix));
    }
    let unchecked =
        |why| FindingCause::Unchecked.on("", why, "run this as a user who may read that").warning();
    findings.extend(cluster.skipped.iter().map(unchecked));
    findings
}

//! The cluster and the namespace are found as kubectl finds them.

use std::os::unix::fs::symlink;
use std::path::Path;

use ctrlmesh_tests::Backend;

use super::*;

#[tokio::test]
async fn flags_files_and_contexts_take_precedence_as_for_kubectl() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let person = CliUser::admin(&site).await?;
    let (own, beside) = (person.kubeconfig.display(), |name| person.kubeconfig.with_file_name(name));
    let (first, absent) = (beside("first"), beside("absent"));
    fs::write(&first, "current-context: public\n")?;
    let list = format!("{}:{}:{own}", absent.display(), first.display());
    for (line, expected) in [
        ("status".to_owned(), "kube-public"),
        ("status --context site".to_owned(), &site.namespace),
        (format!("--kubeconfig {own} status"), &site.namespace),
        ("-n a status --context site -n b".to_owned(), "b"),
    ] {
        let said = person.command(&line).env("KUBECONFIG", &list).run().await?;
        assert!(said.contains(&format!("in namespace {expected}.")), "{line}: {said}");
    }
    person.fails("status --context sight", "no context \"sight\"; it has site, public").await?;
    person.fails(&format!("status --kubeconfig {}", absent.display()), "cannot read the kubeconfig").await?;
    CliUser::with(&site, json!([])).await?.fails("status", "is forbidden: User").await?;

    symlink(Path::new(sandbox::BIN).join("ctrlmesh"), beside("kubectl-ctrlmesh"))?;
    let path = format!("{}:{}", beside("").display(), std::env::var("PATH")?);
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["ctrlmesh", "status", "-n", "c"]).env("PATH", path).env("KUBECONFIG", &person.kubeconfig);
    assert!(kubectl.run().await?.contains("in namespace c."));

    let pod = site.cluster.pod(Backend::Auto).create().await?;
    let said = pod.command("ctrlmesh").arg("status").run().await?;
    assert!(said.contains(&format!("in namespace {}.", pod.namespace())), "{said}");
    Ok(())
}

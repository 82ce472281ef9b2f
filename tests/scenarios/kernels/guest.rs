//! A virtual machine that runs this machine's programs on another kernel.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use ctrlmesh_tests::{Cluster, Result, RunCommand, sandbox};
use tokio::process::Command;
use tokio::sync::Mutex;

/// For a guest's whole life. It is emulated, so that it runs where there is no KVM.
const GUEST_TIMEOUT: Duration = Duration::from_secs(40 * 60);

/// Boots Linux `series` with only this version of `cgroups`, runs the end-to-end tests that `arguments` pick, and
/// returns all that its console showed.
pub async fn run(series: &str, cgroups: &str, arguments: &[String]) -> Result<String> {
    let (cluster, dir) = (start_cluster().await?, sandbox::scratch("guest")?);
    let kernel = Path::new(sandbox::CACHE).join("kernels").join(series);
    fs::write(dir.join("external-cluster"), cluster.connection_info())?;
    fs::write(dir.join("run-tests"), script(arguments)?)?;
    fs::copy(Path::new(sandbox::CHECKOUT).join("tests/scenarios/kernels/init.sh"), dir.join("init"))?;
    fs::set_permissions(dir.join("init"), fs::Permissions::from_mode(0o755))?;
    // The kernel unpacks one archive after another.
    let pack = r#"for tree in "$1" .; do (cd "$tree"; find . ! -name initrd | "$1/bin/busybox" cpio -o -H newc); done >initrd"#;
    Command::new("sh").args(["-ec", pack, "sh"]).arg(kernel.join("root")).current_dir(&dir).run().await?;

    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args(["-accel", "tcg", "-m", "1024", "-nodefaults", "-no-reboot", "-display", "none"]);
    qemu.args(["-serial", "file:console", "-nic", "user,model=virtio-net-pci"]);
    qemu.args(["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]);
    qemu.arg("-kernel").arg(kernel.join("vmlinuz")).args(["-initrd", "initrd", "-append"]);
    qemu.arg(format!("console=ttyS0 quiet panic=-1 {QUICKER} CGROUPS={cgroups}"));
    let outcome = qemu.current_dir(&dir).run_for(GUEST_TIMEOUT).await;
    let console =
        String::from_utf8_lossy(&fs::read(dir.join("console")).unwrap_or_default()).replace('\r', "");
    println!("{console}");
    outcome.map(|_| console)
}

/// One at a time: four at once could each outlast the harness's patience.
async fn start_cluster() -> Result<Cluster> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let _turn = TURN.lock().await;
    Cluster::start().await
}

/// Leaves out work that has no bearing on sockets, and that emulation makes dear.
const QUICKER: &str = "mitigations=off cryptomgr.notests init_on_alloc=0 nokaslr norandmaps no_timer_check";

fn script(arguments: &[String]) -> Result<String> {
    let (path, tests) = (env::var("PATH")?, env::var("CTRLMESH_GUEST_TESTS")?);
    Ok(format!(
        "cd /run/ctrlmesh-sandbox
        export PATH='{path}' HOME=$PWD/tmp TMPDIR=$PWD/tmp CTRLMESH_EXTERNAL_CLUSTER=$PWD/external-cluster
        for tool in iptables-nft ip6tables-nft; do $tool -t nat -A POSTROUTING -o eth0 -j MASQUERADE; done
        {tests} --test-threads=1 --color=never --exact {}",
        arguments.join(" ")
    ))
}
